"""A load test runs a user's pod on all the GPUs of a node, to find faults that idle GPUs hide."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, Self

from pydantic import ValidationError

from nodemedic.model.base import Stored, Text

# A user gives this taint to new nodes at boot. cluster-autoscaler knows the prefix, and takes such
# a node for one that is still starting.
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/nodemedic"
LAST_TEST = "nodemedic/load-test"

# `no_verdict` is for a test that could not run, or could not tell.
Result = Literal["passed", "failed", "no_verdict"]

# `dcgmi` exits with one of DCGM's negative status codes, modulo 256.
_OF_DCGM = range(180, 256)
# DCGM_ST_NVVS_ISOLATE_ERROR: the GPU has to be taken out of service.
ISOLATE_GPU = 205
# With DCGM_ST_NVVS_ERROR, DCGM_ST_RESET_REQUIRED and DCGM_ST_GPU_IS_LOST, these are its only codes
# that blame a GPU. The others say that the diagnostic could not run.
_DCGM_BLAMES_A_GPU = (ISOLATE_GPU, 226, 237, 238)
# A shell could not run the command, or it was killed from outside, as for using too much memory.
_NOT_THE_GPUS = (125, 126, 127, 137, 143)


def result_of(exit_code: int | None) -> Result:
    """None is for a test that has timed out."""
    if exit_code == 0:
        return "passed"
    is_dcgms_own_trouble = exit_code in _OF_DCGM and exit_code not in _DCGM_BLAMES_A_GPU
    if exit_code is None or exit_code in _NOT_THE_GPUS or is_dcgms_own_trouble:
        return "no_verdict"
    return "failed"


class LastLoadTest(Stored, frozen=True):
    """The Node annotation `nodemedic/load-test`. It counts only until the node boots again."""

    schema_version: int = 1
    result: Result
    boot_id: str
    at: datetime
    exit_code: int | None = None
    # The pod's termination message, redacted.
    message: Text = ""

    @classmethod
    def written_in(cls, annotations: Mapping[str, str]) -> Self | None:
        """None also if somebody has edited it beyond reading."""
        try:
            return cls.model_validate_json(annotations[LAST_TEST])
        except (KeyError, ValidationError):
            return None
