"""What the scenarios about sick nodes share."""

import json

PLUGIN = "nvidia-device-plugin-daemonset"
AUTO = {"reboot": "auto", "replace": "auto"}


def policy(rest="", **health):
    waits = {"gpu_fault_for": "0s", "node_fault_for": "0s", "verify_for": "1s"}
    return f"health: {json.dumps(waits | health)}\n{rest}"


def reboots(rig):
    return len(rig.called("RebootInstances"))


def suspended(rig):
    return [one["ProcessName"] for one in rig.asg()["SuspendedProcesses"]]


def quarantined(rig):
    return {one["node"] for one in rig.ask("status")["cordons"] if one["quarantine"]}
