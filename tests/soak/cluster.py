"""The soak's cluster, and a policy with every remedy in `auto` and short waits."""

from tests import jobs
from tests.manifests import GPU, TOLERATE_ALL, budget, daemonset, deployment, sandboxed, statefulset
from tests.samples import ago

GPU_TYPE = "g5.12xlarge"
# The sizes that the soak's autoscaler keeps.
SIZES = {"spot": 4, "steady": 4}
ON_CALL = "U0ONCALL"
PARAMETERS = {"SlackInteractive": "true", "PagerAllClear": "true"}
POLICY = """
evacuate: {mode: auto, drain_timeout: 2m, node_wait: 2m, cordon_outlives: 1m, hook_limit: 2m}
training: {mode: auto, restart_within: 2m}
guards: {max_nodes: 30%, max_per_hour: 500, cooldown: 30s, approve_within: 2m}
health:
  {mode: auto, reboot: auto, replace: auto, gpu_fault_for: 5s, node_fault_for: 20s,
   verify_for: 10s, reboot_wait: 90s, max_sick: 30%}
disk:
  {mode: auto, settle: 5s, clean_host: auto, replace: auto,
   cleaners: [{namespace: ml, daemonset: agent, period: 5s}]}
monitors: {mode: auto, unhealthy_for: 10s, daemonsets: [{namespace: ml, name: agent}]}
memory: {mode: auto, stable_for: 5s, workloads: [{namespace: ml, name: hungry, ceiling: 2Gi}]}
gpus: {mode: auto, idle_for: 5m}
report: {mode: auto, sample_every: 30s}
slack: {approvers: [S0ONCALL]}
metrics: {source: SOURCE}
capacity:
  {mode: auto, pending_for: 10s, hold_for: 2m, surplus_after: 3m, groups: [burst],
   schedules: [SCHEDULES]}
"""


def policy(minutes, with_prometheus):
    """Two windows that overlap, and one on a group that has much else going on."""
    windows = [("morning", 1, 0.1, 0.5), ("morning", 2, 0.3, 0.7), ("steady", 3, 0.2, 0.8)]

    def clock(share, more=0):
        return f"{ago(-60 * (minutes * share + more)):%H:%M}"

    entries = ", ".join(
        f"{{group: {group}, min: {size}, from: {clock(starts)}, to: {clock(ends, more=1)}}}"
        for group, size, starts, ends in windows
    )
    source = "prometheus" if with_prometheus else "cloudwatch"
    return POLICY.replace("SCHEDULES", entries).replace("SOURCE", source)


def hungry(needs):
    return deployment(
        "hungry", limits={"memory": "128Mi"}, annotations=sandboxed(needs_memory=needs)
    )


def build(rig, minutes, with_prometheus):
    rig.deploy(policy(minutes, with_prometheus), parameters=PARAMETERS, schedules=True)
    common = {"type": GPU_TYPE, "max": 12, "boot_time": 8}
    rig.group("spot", size=SIZES["spot"], spot=True, **common)
    rig.group("steady", size=SIZES["steady"], min=1, **common)
    rig.group("morning", size=0, managed=True, taints={"morning": "yes:NoSchedule"}, **common)
    only_for_bursts = {"labels": {"burst": "yes"}, "taints": {"burst": "yes:NoSchedule"}}
    rig.group("burst", size=0, **only_for_bursts, **common)
    rank = {"annotations": {jobs.WAIT: "5s", jobs.RESTART: "true"}, "limits": {GPU: "2"}}
    lasting = jobs.IGNORES_EVICTIONS | {"backoffLimit": 1000}
    slow = sandboxed(ready_after=4, exit_after=2)
    rig.run(daemonset("agent", tolerations=TOLERATE_ALL))
    rig.run(
        deployment("server", 5, limits={GPU: "1"}, annotations=slow),
        budget("server", maxUnavailable=1),
        statefulset("notebook", 2, limits={GPU: "1"}, annotations=sandboxed(gpu_use=0)),
        hungry("100Mi"),
    )
    rig.run(jobs.indexed_job("llm", 3, lasting, **rank, **jobs.hearing()))
    if with_prometheus:
        rig.add_prometheus()
