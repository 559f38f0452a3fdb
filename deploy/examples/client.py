"""Ask a decider for a plan, and optionally have an actuator carry it out.

Generate the stubs once, from the root of the repository:

    pip install grpcio-tools
    mkdir stubs
    python -m grpc_tools.protoc -I proto --python_out stubs --grpc_python_out stubs proto/reseat/v1/*.proto

Then:

    kubectl get nodes,pods,pdb -A -o json > cluster.json
    PYTHONPATH=stubs python deploy/examples/client.py policy.yaml cluster.json localhost:7070 [localhost:7071]
"""

import sys
from pathlib import Path

import grpc
from reseat.v1 import actuator_pb2, actuator_pb2_grpc, decider_pb2, decider_pb2_grpc


def main(policy: str, cluster: str, decider: str, actuator: str | None = None) -> None:
    request = decider_pb2.PlanRequest(
        policy=Path(policy).read_text("utf-8"), kubernetes_json=Path(cluster).read_bytes()
    )
    request.now.GetCurrentTime()
    with grpc.insecure_channel(decider, compression=grpc.Compression.Gzip) as channel:
        plan = decider_pb2_grpc.DeciderStub(channel).Plan(request, timeout=60).plan
    for eviction in plan.evictions:
        print(f"plan {eviction.pod.namespace}/{eviction.pod.name}: {eviction.motive.message}")

    if actuator:
        proposed = decider_pb2.Proposal(pods=[eviction.pod for eviction in plan.evictions if not eviction.dry_run])
        with grpc.insecure_channel(actuator) as channel:
            for outcome in actuator_pb2_grpc.ActuatorStub(channel).Apply(actuator_pb2.ApplyRequest(proposed=proposed)):
                print(f"{actuator_pb2.Fate.Name(outcome.fate)} {outcome.pod.namespace}/{outcome.pod.name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
