# Of a pod, reseat may change only the label that its ReplicaSet holds it by, a Deployment among its owners, and
# the annotation that records both.
variables:
- {name: metadata, expression: dyn(object.metadata)}
- {name: oldMetadata, expression: dyn(oldObject.metadata)}
- {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
- {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
- {name: labels, expression: "object.metadata.?labels.orValue({})"}
- {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
validations:
- message: reseat may change nothing of a pod's spec
  expression: >-
    object.spec == oldObject.spec
- message: reseat may change nothing of a pod's metadata but one label, one owner and its own annotation
  expression: >-
    [variables.metadata, variables.oldMetadata].all(side, side.all(key, key in ['annotations', 'labels', 'ownerReferences', 'managedFields'] || (key in variables.metadata && key in variables.oldMetadata && variables.metadata[key] == variables.oldMetadata[key])))
- message: reseat may change no annotation of a pod but reseat.io/detached
  expression: >-
    [variables.annotations, variables.oldAnnotations].all(side, side.all(key, key in ['reseat.io/detached'] || (key in variables.annotations && key in variables.oldAnnotations && variables.annotations[key] == variables.oldAnnotations[key])))
- message: reseat may change no label of a pod but pod-template-hash
  expression: >-
    [variables.labels, variables.oldLabels].all(side, side.all(key, key in ['pod-template-hash'] || (key in variables.labels && key in variables.oldLabels && variables.labels[key] == variables.oldLabels[key])))
- message: reseat may only remove pod-template-hash as it detaches a pod, and add it as it restores one
  expression: >-
    variables.labels[?'pod-template-hash'] == variables.oldLabels[?'pod-template-hash'] ||
    !('pod-template-hash' in variables.labels) && 'reseat.io/detached' in variables.annotations ||
    !('pod-template-hash' in variables.oldLabels) && 'reseat.io/detached' in variables.oldAnnotations
- message: reseat may change no owner of a pod but a Deployment that is not its controller
  expression: >-
    object.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind != 'Deployment' || owner.?controller.orValue(false)) ==
    oldObject.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind != 'Deployment' || owner.?controller.orValue(false))
