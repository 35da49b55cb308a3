"""Hears that a node of this job is going away. Copy this file; it needs only PyTorch.

The pod's annotation `nodemedic/deadline` must be mounted as a file, as the manifests here do.
"""

import os
import time
from datetime import datetime
from pathlib import Path

import torch
import torch.distributed as dist

# A notice stays on a pod that survives. It is old news this many seconds after its deadline.
STALE_AFTER = 30
# One rank's file may show the notice this many seconds after another's.
SHOWS_WITHIN = 15


class Notice:
    def __init__(self) -> None:
        self._file = Path(os.environ.get("NOTICE_FILE", "/etc/nodemedic/deadline"))
        # A notice from before this process began has been saved for, or finds nothing to save.
        self._handled = {0, self._deadline()}

    def arrived(self) -> bool:
        """True once for each notice, on every rank at the same step. All ranks must call it."""
        deadline = self._deadline()
        news = 0 if deadline in self._handled else deadline
        if dist.is_initialized():
            # The files change at different moments, so the ranks have to agree.
            shared = torch.tensor([news], device="cuda" if dist.get_backend() == "nccl" else "cpu")
            dist.all_reduce(shared, dist.ReduceOp.MAX)
            news = int(shared.item())
        self._handled.add(news)
        return news != 0

    def wait(self, longest: float = 90) -> None:
        """Call it after saving. Steps taken now would be lost, and an exit might end the job.

        It returns if the notice is taken back. `longest` must be more than the pod's
        checkpoint-wait, and less than the timeout of the process group.
        """
        began, has_shown = time.monotonic(), False
        while (waited := time.monotonic() - began) < longest:
            if self._deadline():
                has_shown = True
            elif has_shown or waited > SHOWS_WITHIN:
                return
            time.sleep(0.2)

    def _deadline(self) -> int:
        """In seconds since 1970, or 0 for no notice."""
        text = self._file.read_text().strip() if self._file.exists() else ""
        deadline = datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() if text else 0
        return int(deadline) if deadline + STALE_AFTER > time.time() else 0
