"""Explains each kind of node fault in plain words, for messages."""

from nodemedic.model import xids
from nodemedic.model.faults import (
    GPU_LOST,
    GPU_UNHEALTHY,
    LOAD_TEST,
    NOT_READY,
    OLD_XID,
    STATUS_CHECK,
    Fault,
    Source,
)

_STUCK = "the GPU is stuck, and works again only after a reset"
_FIRMWARE = "the GPU's firmware has stopped working"
_XIDS = {
    13: "a program ran a GPU instruction that failed",
    31: "a program used GPU memory that is not its own",
    48: "the GPU's memory has an error that cannot be corrected",
    54: "the GPU is not getting enough power",
    62: _FIRMWARE,
    63: "the GPU has found bad memory, which it sets aside at the next reset",
    64: "the GPU has bad memory that it cannot set aside",
    74: "an NVLink between the GPUs has failed",
    78: "the GPU's virtualisation software could not start",
    79: "the GPU has fallen off the bus, so the machine can no longer reach it",
    94: "a memory error hit one program, and the GPU has contained it",
    95: "a memory error has spread to every program on the GPU",
    119: "the GPU's firmware has stopped answering the driver",
    120: _FIRMWARE,
    140: "the GPU could not recover from a memory error",
    154: "the driver has changed its advice on how to recover the GPU",
}
# The severity of these Xids depends on details that only NVSentinel decodes.
_NVLINK_XIDS = range(144, 151)
_UNSEEN = "the agent cannot reach NVIDIA's DCGM, so the GPUs are unwatched"
_BAD_MEMORY = "an accelerator's memory has an error that cannot be corrected"
_NO_ADDRESSES = "new pods cannot get an IP address"
_NO_NETWORK = "a network interface is down"
_OTHERS = {
    NOT_READY: "the kubelet has stopped answering, or cannot run pods",
    STATUS_CHECK: "EC2 finds the machine at fault",
    GPU_LOST: "the device plugin lists fewer GPUs than the instance has",
    GPU_UNHEALTHY: "the device plugin has seen a GPU fail, and no longer offers it",
    LOAD_TEST: "a GPU does not work under load",
    "DCGMError": _UNSEEN,
    "GpuDcgmConnectivityFailure": _UNSEEN,
    "DCGMDiagnosticFailure": "a GPU has failed NVIDIA's self-test",
    "DCGMHealthCode122": "NVLink between nodes is not set up, which most nodes do not need",
    "NvidiaDoubleBitError": _XIDS[48],
    "NvidiaNVLinkError": _XIDS[74],
    "NvidiaDeviceCountMismatch": "the driver sees fewer GPUs than the instance has",
    "NvidiaFabricError": "the switches between the GPUs have a fault",
    "FabricManagerNotRunning": "the service that connects the GPUs is not running",
    "NeuronDMAError": "an accelerator could not move its data",
    "NeuronHBMUncorrectableError": _BAD_MEMORY,
    "NeuronNCUncorrectableError": _BAD_MEMORY,
    "NeuronSRAMUncorrectableError": _BAD_MEMORY,
    "ForkFailedOutOfPIDs": "the node can start no more processes",
    "PodStuckTerminating": "the container runtime cannot stop a pod",
    "IPAMDNotReady": _NO_ADDRESSES,
    "IPAMDNotRunning": _NO_ADDRESSES,
    "InterfaceNotUp": _NO_NETWORK,
    "InterfaceNotRunning": _NO_NETWORK,
    "MissingLoopbackInterface": _NO_NETWORK,
    "NPANotRunning": "network policies are not being enforced",
    "GpuMemWatch": "a GPU's memory has a fault",
    "GpuNvlinkWatch": "an NVLink between the GPUs has a fault",
    "GpuPcieWatch": "a GPU's link to the machine has a fault",
    "GpuThermalWatch": "a GPU is too hot",
    "GpuPowerWatch": "a GPU's power is out of bounds",
    "GpuInforomWatch": "the settings that a GPU keeps on its board are corrupt",
    "GpuDriverWatch": "the GPU driver has a fault",
    "SysLogsSXIDError": "a switch between the GPUs has a fault",
    "KernelDeadlock": "the kernel has hung",
    "ReadonlyFilesystem": "a filesystem has turned read-only after an error",
    "XfsShutdown": "a filesystem has shut down after an error",
    "CperHardwareErrorFatal": "the machine has reported a fatal hardware error",
    "FrequentKubeletRestart": "the kubelet keeps restarting",
    "FrequentContainerdRestart": "the container runtime keeps restarting",
    "FrequentDockerRestart": "the container runtime keeps restarting",
    "FrequentUnregisterNetDevice": "the kernel keeps failing to remove network devices",
    "KubeletUnhealthy": "the kubelet fails its health check",
    "ContainerRuntimeUnhealthy": "the container runtime fails its health check",
}
_TITLES = {
    NOT_READY: "Node NotReady",
    STATUS_CHECK: "Failed EC2 status check",
    GPU_LOST: "GPU missing",
    GPU_UNHEALTHY: "GPU unhealthy",
    LOAD_TEST: "Failed load test",
}
SOURCES: dict[Source, str] = {
    "eks_agent": "The EKS node monitoring agent",
    "nvsentinel": "NVSentinel",
    "problem_detector": "node-problem-detector",
    "dcgm_exporter": "dcgm-exporter",
    "kubelet": "Kubernetes",
    "device_plugin": "The device plugin",
    "ec2": "EC2",
    "load_test": "The load test",
    "unknown": "An agent",
}


def name_of(fault: Fault) -> str:
    if fault.name.startswith(OLD_XID):
        return f"Xid {fault.name.removeprefix(OLD_XID)} of unknown age"
    return f"Xid {fault.xid}" if fault.xid is not None else _TITLES.get(fault.name, fault.name)


def title_of(fault: Fault) -> str:
    if fault.xid in xids.OF_APPLICATIONS and not fault.needs_action:
        return f"An application's GPU fault ({name_of(fault)})"
    if fault.is_blind_spot and fault.name not in _TITLES:
        return "GPUs unwatched"
    kind = "GPU fault" if fault.of_gpu else "Node fault"
    return _TITLES.get(fault.name) or f"{kind} ({name_of(fault)})"


def meaning_of(fault: Fault) -> str:
    if fault.xid in _NVLINK_XIDS:
        doubt = "" if fault.needs_action else ", which may be harmless"
        return f"an NVLink has reported an error{doubt}"
    if fault.xid is not None:
        return _XIDS.get(fault.xid) or _meaning_of_xid(fault.xid)
    if fault.name.startswith(OLD_XID):
        return (
            "it was there when the metrics were first read, and the GPU may have been reset since"
        )
    if fault.name.startswith("DCGMHealthCode") and fault.name not in _OTHERS:
        return "a GPU has failed one of NVIDIA's health checks"
    return _OTHERS.get(fault.name, "nodemedic does not know what this means")


def _meaning_of_xid(xid: int) -> str:
    if xid in xids.OF_APPLICATIONS:
        return "a program has made a mistake on the GPU"
    if xid in xids.HARMLESS:
        return "NVIDIA advises no action for this"
    if xid in xids.FOLLOW_ANOTHER:
        return "this only follows from another fault, or from a program that was killed"
    known = {"reboot": _STUCK, "replace": "the GPU's hardware has failed"}
    return known.get(xids.verdict_of(xid), "nodemedic does not know what this means")


def device_of(fault: Fault, gpus: int) -> str:
    """The phrase that follows a fault's name to say which GPU has it. It may be empty."""
    if fault.device:
        return f" on {fault.device}"
    if not (fault.of_gpu and gpus) or fault.is_blind_spot:
        return ""
    return (
        " on the node's only GPU" if gpus == 1 else f" on one of {gpus} GPUs (it is not said which)"
    )
