# A small lopsided cluster, in the form that `kubectl get -o yaml` prints, less the fields that plans do not read.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: hot1, labels: {kubernetes.io/hostname: hot1}}
  status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
- apiVersion: v1
  kind: Node
  metadata: {name: hot2, labels: {kubernetes.io/hostname: hot2}}
  status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
- apiVersion: v1
  kind: Node
  metadata: {name: idle1, labels: {kubernetes.io/hostname: idle1}}
  status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
- apiVersion: v1
  kind: Node
  metadata: {name: idle2, labels: {kubernetes.io/hostname: idle2}}
  status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
- apiVersion: v1
  kind: Node
  metadata: {name: old, labels: {kubernetes.io/hostname: old}}
  spec: {taints: [{key: retiring, effect: NoSchedule}]}
  status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: api-0, uid: uid-api-0, labels: {app: api},
     ownerReferences: [{kind: ReplicaSet, name: api, uid: uid-api, controller: true}]}
  spec: {nodeName: hot1, containers: [{name: main, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: api-1, uid: uid-api-1, labels: {app: api},
     ownerReferences: [{kind: ReplicaSet, name: api, uid: uid-api, controller: true}]}
  spec: {nodeName: hot1, containers: [{name: main, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: api-2, uid: uid-api-2, labels: {app: api},
     ownerReferences: [{kind: ReplicaSet, name: api, uid: uid-api, controller: true}]}
  spec: {nodeName: hot2, containers: [{name: main, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: api-3, uid: uid-api-3, labels: {app: api},
     ownerReferences: [{kind: ReplicaSet, name: api, uid: uid-api, controller: true}]}
  spec: {nodeName: hot2, containers: [{name: main, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: ledger-0, uid: uid-ledger-0, labels: {app: ledger},
     ownerReferences: [{kind: ReplicaSet, name: ledger, uid: uid-ledger, controller: true}]}
  spec: {nodeName: hot1, containers: [{name: main, image: ledger, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: ledger-1, uid: uid-ledger-1, labels: {app: ledger},
     ownerReferences: [{kind: ReplicaSet, name: ledger, uid: uid-ledger, controller: true}]}
  spec: {nodeName: hot2, containers: [{name: main, image: ledger, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: ledger-2, uid: uid-ledger-2, labels: {app: ledger},
     ownerReferences: [{kind: ReplicaSet, name: ledger, uid: uid-ledger, controller: true}]}
  spec: {nodeName: old, containers: [{name: main, image: ledger, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: web-0, uid: uid-web-0, labels: {app: web},
     ownerReferences: [{kind: ReplicaSet, name: web, uid: uid-web, controller: true}]}
  spec: {nodeName: hot1, containers: [{name: main, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: web-1, uid: uid-web-1, labels: {app: web},
     ownerReferences: [{kind: ReplicaSet, name: web, uid: uid-web, controller: true}]}
  spec: {nodeName: hot1, containers: [{name: main, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: web-2, uid: uid-web-2, labels: {app: web},
     ownerReferences: [{kind: ReplicaSet, name: web, uid: uid-web, controller: true}]}
  spec: {nodeName: hot1, containers: [{name: main, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: web-3, uid: uid-web-3, labels: {app: web},
     ownerReferences: [{kind: ReplicaSet, name: web, uid: uid-web, controller: true}]}
  spec: {nodeName: hot2, containers: [{name: main, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: web-4, uid: uid-web-4, labels: {app: web},
     ownerReferences: [{kind: ReplicaSet, name: web, uid: uid-web, controller: true}]}
  spec: {nodeName: hot2, containers: [{name: main, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    {namespace: shop, name: web-5, uid: uid-web-5, labels: {app: web},
     ownerReferences: [{kind: ReplicaSet, name: web, uid: uid-web, controller: true}]}
  spec: {nodeName: old, containers: [{name: main, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]}
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {namespace: shop, name: ledger}
  spec: {maxUnavailable: 0, selector: {matchLabels: {app: ledger}}}
  status: {disruptionsAllowed: 0, currentHealthy: 3, desiredHealthy: 3}
