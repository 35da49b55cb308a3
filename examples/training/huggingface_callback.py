"""For Hugging Face's Trainer. Copy this file and notice.py, and then:

trainer = Trainer(..., callbacks=[SaveOnNotice()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output_dir))
"""

from typing import Any

from notice import Notice
from transformers import TrainerCallback, TrainerControl


class SaveOnNotice(TrainerCallback):
    def __init__(self) -> None:
        self._notice, self._is_saving = Notice(), False

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **_: Any) -> None:
        if self._notice.arrived():
            control.should_save = self._is_saving = True

    def on_step_begin(self, args: Any, state: Any, control: TrainerControl, **_: Any) -> None:
        # The Trainer has saved since the last step ended.
        if self._is_saving:
            self._is_saving = False
            self._notice.wait()
