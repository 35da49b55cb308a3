"""The cluster and the policy that a seed chooses. Both are small, since each object costs time."""

import json

from tests import jobs
from tests.manifests import GPU, TOLERATE_ALL, budget, daemonset, deployment, sandboxed, statefulset

ON_CALL = "U0ONCALL"
GPUS_EACH = 4
# The sizes that the autoscaler returns to.
SIZES = {"spot": 2, "steady": 3, "burst": 0}
MEMORY_CEILING = 512
CRITICAL = {"priorityClassName": "system-cluster-critical"}


def draw_policy(chance):
    """Mostly `auto`, with waits so short that a whole ladder fits into a few minutes."""

    def mode():
        return chance.choices(["auto", "approve", "notify"], [12, 3, 1])[0]

    window = {"group": "steady", "min": 4, "from": "14:02", "to": "14:06"}
    return {
        "evacuate": {
            "mode": chance.choice(["auto", "auto", "auto", "approve"]),
            "surge_single_replicas": chance.random() < 0.4,
            "on_rebalance": chance.choice(["notify", "cordon", "replace"]),
            **{"drain_timeout": "90s", "node_wait": "90s", "hook_limit": "90s"},
            **{"cordon_outlives": "1m", "maintenance_lead": "5m", "rebalance_for": "3m"},
        },
        "training": {"mode": chance.choice(["auto", "auto", "approve"]), "restart_within": "2m"},
        "guards": {
            "max_nodes": chance.choice([1, 1, 2, 3]),
            "max_per_hour": chance.choice([1, 3, 100, 100, 100]),
            "cooldown": chance.choice(["0s", "30s"]),
            "approve_within": "4m",
        },
        "health": {
            **{"mode": mode(), "reboot": mode(), "replace": mode()},
            **{"gpu_fault_for": "5s", "node_fault_for": "30s", "verify_for": "10s"},
            **{"reboot_wait": "90s", "remember_for": "5m", "max_sick": chance.choice([1, 2, 3])},
        },
        "disk": {
            **{"mode": mode(), "clean_host": mode(), "replace": mode(), "settle": "5s"},
            "cleaners": [{"namespace": "ml", "daemonset": "agent", "period": "5s"}],
        },
        "monitors": {
            **{"mode": mode(), "unhealthy_for": "10s"},
            "daemonsets": [{"namespace": "ml", "name": "agent"}],
        },
        "memory": {
            **{"mode": mode(), "stable_for": "5s", "start_wait": "90s"},
            "workloads": [{"namespace": "ml", "name": "hungry", "ceiling": f"{MEMORY_CEILING}Mi"}],
        },
        "capacity": {
            **{"mode": mode(), "pending_for": "10s", "hold_for": "2m", "groups": ["burst"]},
            "max_held_gpus": chance.choice([0, 16, 16, 16]),
            "schedules": [window] if chance.random() < 0.15 else [],
        },
        "report": {"sample_every": "1m" if chance.random() < 0.1 else "1h"},
        "slack": {"approvers": ["S0ONCALL"]},
    }


def hungry(needs="100Mi"):
    return deployment(
        "hungry", limits={"memory": "128Mi"}, annotations=sandboxed(needs_memory=needs)
    )


def draw_workloads(chance):
    slow = sandboxed(ready_after=chance.choice([2, 8]), exit_after=chance.choice([0, 3, 8]))
    rank = {"annotations": {jobs.WAIT: "5s", jobs.RESTART: "true"}, "limits": {GPU: "2"}}
    lasting = jobs.IGNORES_EVICTIONS | {"backoffLimit": 1000}
    optional = [
        [deployment("dns", annotations=slow, **CRITICAL), deployment("api", annotations=slow)],
        [statefulset("notebook", limits={GPU: "1"})],
        [jobs.indexed_job("llm", 2, lasting, **rank, **jobs.hearing())],
    ]
    optional[0][0]["spec"]["replicas"] = 2
    return [
        daemonset("agent", tolerations=TOLERATE_ALL),
        deployment("server", 2, limits={GPU: "1"}, annotations=slow),
        budget("server", maxUnavailable=1),
        *(one for some in optional if chance.random() < 0.5 for one in some),
    ]


def draw_pools(chance):
    """By name, the options of the groups that are Karpenter's NodePools in this run."""

    def options(name):
        kind = chance.choices(["growing", "full", "static", "auto"], [5, 2, 2, 1])[0]
        gpus = GPUS_EACH * (SIZES[name] if kind == "full" else 8)
        return {
            **({"static": True} if kind == "static" else {"limit_gpus": gpus}),
            "auto_mode": kind == "auto",
            "consolidate_after": chance.choice([None, 90]),
            "interruption_queue": chance.random() < 0.5,
            "polls_status": chance.random() < 0.5,
        }

    names = chance.choice([["steady"], ["steady"], ["spot"], ["spot", "steady"]])
    return {name: options(name) for name in names}


def build(rig, policy, workloads, pools, zones, chance):
    rig.deploy(json.dumps(policy), parameters={"SlackInteractive": "true", "PagerAllClear": "true"})
    rig.set_account(concurrency=chance.choice([10, 1000, 1000]))
    rig.network.longest_delay = chance.choice([0.004, 0.004, 0.05])
    rig.simulation.fleet.launch_retry = 45
    only_for_bursts = {"labels": {"burst": "yes"}, "taints": {"burst": "yes:NoSchedule"}}
    for name, more in {"spot": {"spot": True}, "steady": {}, "burst": only_for_bursts}.items():
        times = {"boot_time": chance.choice([4, 20]), "reboot_time": chance.choice([4, 20])}
        size = {"size": SIZES[name], "max": 8, "managed": chance.random() < 0.25}
        times |= {"zones": [zones[name]]} if zones else {}
        if name in pools:
            rig.pool(name, SIZES[name], "g5.12xlarge", **pools[name], **times, **more)
        else:
            rig.group(name, type="g5.12xlarge", **size, **times, **more)
    rig.apply(*workloads)
