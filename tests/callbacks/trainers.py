"""Run by torchrun: trains a toy with one of the example callbacks, and prints what it does."""

import os
import sys
import time
from pathlib import Path

import torch

FRAMEWORK, FOLDER = sys.argv[1], Path(sys.argv[2])
DATA = [{"x": torch.full((4,), n / 1000), "labels": torch.ones(1)} for n in range(2000)]
STEPS = 60


def took(step):
    time.sleep(0.05)
    if os.environ["RANK"] == "0":
        print(f"\nstep {step} done", flush=True)


def with_lightning():
    from lightning.pytorch import LightningModule, Trainer
    from lightning_callback import SaveOnNotice

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.layer(batch["x"]), batch["labels"])

        def on_before_optimizer_step(self, optimizer):
            took(self.global_step + 1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    path = FOLDER / "last.ckpt"
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    shape = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "accumulate_grad_batches": 2}
    trainer = Trainer(callbacks=[SaveOnNotice(path)], max_steps=STEPS, **shape, **quiet)
    loader = torch.utils.data.DataLoader(DATA, batch_size=2)
    trainer.fit(Model(), loader, ckpt_path=path if path.exists() else None)


def with_huggingface():
    from huggingface_callback import SaveOnNotice
    from transformers import Trainer, TrainerCallback, TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(super().forward(x), labels)}

    class Steps(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            took(state.global_step)

    arguments = TrainingArguments(
        output_dir=FOLDER,
        max_steps=STEPS,
        per_device_train_batch_size=2,
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(
        Model(4, 1), arguments, train_dataset=DATA, callbacks=[Steps(), SaveOnNotice()]
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output_dir))


{"lightning": with_lightning, "huggingface": with_huggingface}[FRAMEWORK]()
