"""Callbacks that watch a run, or wreck it."""

import copy
import os
import resource
import signal
from pathlib import Path
from types import SimpleNamespace

import torch
from lightning.pytorch import Callback

from nsai.errors import UserError


def examples_of(batch, trainer):
    """Return something that tells the examples of a training batch from others."""
    if hasattr(batch, "ids"):
        return batch.ids[: trainer.datamodule.batch_size].tolist()
    if hasattr(batch, "images"):
        return batch.classes.tolist()
    if hasattr(batch, "stacks"):
        return [example.name for example in batch.examples]
    return [repr(example.step) for example in batch]


class Steps(Callback):
    """Holds the examples, the optimiser and the rate of each training step."""

    seen = []

    def on_train_batch_start(self, trainer, model, batch, index):
        [optimizer] = trainer.optimizers
        name, rate = type(optimizer).__name__, optimizer.param_groups[0]["lr"]
        self.seen.append(SimpleNamespace(examples=examples_of(batch, trainer), optimizer=name, rate=rate))


class Spy(Callback):
    """Saves what its rank was given in each epoch, and its weights at the end."""

    def on_train_start(self, trainer, model):
        self.seen = {"examples": [], "stages": [], "table": None}

    def on_train_batch_start(self, trainer, model, batch, index):
        self.seen["examples"].append(examples_of(batch, trainer))
        self.seen["stages"].append(getattr(getattr(model, "stage", None), "pretraining", None))
        self.seen["table"] = next((one.table for one in trainer.callbacks if hasattr(one, "table")), None)

    def on_train_end(self, trainer, model):
        torch.save(self.seen | {"weights": list(model.parameters())}, f"rank{trainer.global_rank}.pt")


class Outputs(Callback):
    """Holds the last output of each kind of step."""

    seen = {}

    def on_train_batch_end(self, trainer, model, outputs, *_):
        self.seen["training_step"] = model, outputs

    def on_validation_batch_end(self, trainer, model, outputs, *_):
        self.seen["validation_step"] = model, outputs

    def on_predict_batch_end(self, trainer, model, outputs, *_):
        self.seen["predict_step"] = model, outputs


class GradientNorms(Callback):
    """Holds the norm of the gradients that each step was taken with."""

    seen = []

    def on_train_batch_end(self, trainer, model, *_):
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        self.seen.append(float(torch.nn.utils.get_total_norm(gradients)))


class _Fatal:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Accident(Callback):
    """In the second epoch, does what the file ``accident`` says, if there is one."""

    def due(self, trainer):
        return Path("accident").read_text() if trainer.current_epoch == 1 and Path("accident").exists() else None

    def on_train_batch_end(self, trainer, model, *_):
        match self.due(trainer):
            case "SIGKILL" | "SIGINT" | "SIGTERM" as name:
                signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
                os.kill(os.getpid(), getattr(signal, name))
            case "full disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
            case "NaN":
                for parameter in model.parameters():
                    if parameter.requires_grad:
                        parameter.data.fill_(torch.nan)
            case "mistake on rank 0" | "mistake on rank 1" as name if name[-1] == str(trainer.global_rank):
                raise UserError("A row is wrong.")

    def on_predict_batch_end(self, *_):
        os.kill(os.getpid(), signal.SIGTERM)

    def on_save_checkpoint(self, trainer, model, checkpoint):
        if self.due(trainer) == "SIGKILL while saving":
            checkpoint["fatal"] = _Fatal()


class Valueless(Callback):
    """Takes a step of the last epoch on the `meta` device, where asking for a value is an error, and ends the run."""

    def on_train_batch_start(self, trainer, model, *_):
        if trainer.current_epoch == trainer.max_epochs - 1:
            device, data = torch.device("meta"), trainer.datamodule
            model = copy.deepcopy(model).to(device)
            model.trainer = trainer
            model.on_train_epoch_start()
            batch = model.transfer_batch_to_device(next(iter(data.train_dataloader())), device, 0)
            model.training_step(data.on_after_batch_transfer(batch, 0))["loss"].backward()
            print(*{parameter.grad.device for parameter in model.parameters() if parameter.grad is not None})
            raise SystemExit(0)
