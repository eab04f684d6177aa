"""The life of a learner's layers: built once from the data's spec, and built again from a checkpoint's."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.core.hooks import DataHooks
from torch import nn

from nsai.callbacks.trainer_state import training_source
from nsai.datamodules import Data
from nsai.errors import UserError, require
from nsai.io.checkpoints import FORMAT, KEY, migrate, read_checkpoint
from nsai.io.items import Items
from nsai.lit_models.checkpointing import (
    constructed,
    require_own_kind,
    restore_pretrained_architectures,
    verify_checkpoints_of,
)
from nsai.lit_models.sampling import Sample, sample_of
from nsai.spec import Spec


class SpecModule(LightningModule):
    """A LightningModule whose layers are built from a `Spec`, after which it is an ordinary module.

    ``fit`` takes the spec from one of nsai's DataModules, or works it out from a sample of any other loader. A
    checkpoint stores it. `connect` is the only place where a learner and its DataModule meet.

    Attributes:
        spec_type: The kind of spec that `build` takes.
        spec: The description of the training data, or ``None`` until the layers are built.
        given_networks: The modules that the constructor was given, each by the path that `build_layers` gives it.
    """

    spec_type: ClassVar[type[Spec]] = Spec
    spec: Any

    def __init__(self, networks: Mapping[str, nn.Module | None] | None = None) -> None:
        super().__init__()
        self.spec = None
        self.given_networks = {path: network for path, network in (networks or {}).items() if network is not None}
        self._stage: str | None = None  # of the Trainer's run, once this module is connected to its data
        self._items_read = 0

    # What a method supplies.

    def build_layers(self, spec: Any) -> None:
        """Make the layers whose sizes depend on the data. It is called once."""

    @property
    def knowledge(self) -> Any:
        """The user's knowledge, where the meaning of their files depends on it."""
        return None

    def describe_sample(self, sample: Sample) -> Spec:
        """Describe training data that is not one of nsai's DataModules, from a sample of its items."""
        return self.spec_type()

    def batch_of(self, batch: Any, first: int) -> Any:
        """Turn a batch of a user's own loader into the method's typed batch. ``first`` items came before it."""
        return batch

    def is_typed(self, batch: Any) -> bool:
        """Say whether a batch is already one of the method's typed batches."""
        return True

    # Building.

    def build(self, spec: Spec) -> None:
        """Build the layers for the data that ``spec`` describes. If they are built, check that they fit that data."""
        if self.spec is None:
            with torch.inference_mode(False):  # or a model that was first used to predict could never be trained
                self.build_layers(spec)
        else:
            self.spec.require_same_layers(spec)
        self.spec = spec

    def require_built(self) -> None:
        """Refuse to go on with a model that has no layers yet."""
        require(self.spec is not None, "This model has no trained weights. Fit it, or give a checkpoint.")

    def connect(self, stage: str) -> None:
        """Tell the data how to read its inputs and, for ``fit``, build the layers from its description."""
        source = training_source(self.trainer) if stage == "fit" else getattr(self.trainer, "datamodule", None)
        if isinstance(source, Data):
            require(
                source.spec_type is self.spec_type,
                f"{type(self).__name__} needs a DataModule of the kind that gives a {self.spec_type.__name__}, "
                f"not {type(source).__name__}.",
            )
            source.use(self.knowledge, self.spec)
            if stage == "fit":
                self.build(source.describe())
                source.use(self.knowledge, self.spec)
        elif stage == "fit":
            loader = source.train_dataloader() if isinstance(source, DataHooks) else source
            spec = self.describe_sample(sample_of(loader))
            self.build(self.trainer.strategy.broadcast(spec))  # each rank may have seen another part of a stream
        self._stage = stage

    def configure_callbacks(self) -> list[Callback]:
        """Have the layers built before the other callbacks are set up, since some of those copy the model.

        Lightning would put a returned callback last, so this one is inserted into the Trainer's list instead.
        """
        self._stage = None
        verify_checkpoints_of(self.trainer)
        warnings.filterwarnings("ignore", "You have overridden `transfer_batch_to_device` in `LightningModule` but")
        callbacks: list[Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        callbacks[:] = [_BuildFirst(), *(one for one in callbacks if not isinstance(one, _BuildFirst))]
        return []

    def setup(self, stage: str) -> None:
        """Connect to the data, unless that has been done for this run."""
        if self._stage is None:
            self.connect(stage)

    def teardown(self, stage: str) -> None:
        """Forget the run."""
        self._stage = None

    # Batches of a user's own loader.

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Make a typed batch of whatever a user's loader gives, so that steps and callbacks see one kind of batch."""
        return super().transfer_batch_to_device(self._typed(batch), device, dataloader_idx)

    def _typed(self, batch: Any) -> Any:
        if self.is_typed(batch) or (isinstance(batch, tuple) and not batch):  # a rank may have nothing to predict
            return batch
        items = Items.of(batch)
        if not len(items):
            return ()
        require(
            "id" in items.columns or self.trainer.world_size == 1 or not self.trainer.predicting,
            "On several devices, each item to predict needs an `id`. Add one, or use nsai.datamodules.Datasets.",
        )
        self._items_read += len(items)
        return self.batch_of(items, first=self._items_read - len(items))

    def on_validation_start(self) -> None:
        """Start an evaluation, in which items are numbered from 1."""
        self._start_evaluation()

    def on_test_start(self) -> None:
        """Start an evaluation, in which items are numbered from 1."""
        self._start_evaluation()

    def on_predict_start(self) -> None:
        """Start an evaluation, in which items are numbered from 1."""
        self._start_evaluation()

    def _start_evaluation(self) -> None:
        self._items_read = 0

    # Checkpoints.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the spec."""
        self.require_built()
        checkpoint.setdefault(KEY, {}).update(format=FORMAT, spec=self.spec.model_dump())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Build the layers that the checkpoint's weights belong in, and read any data as its training data was read."""
        migrate(checkpoint)
        require_own_kind(type(self), checkpoint)
        require(
            checkpoint[KEY]["spec"].keys() <= self.spec_type.model_fields.keys(),
            f"That is not a checkpoint of the class {type(self).__name__}.",
        )
        restore_pretrained_architectures(self.given_networks, checkpoint["state_dict"])
        self.build_from(checkpoint)
        if self._stage is not None:
            self.connect(self._stage)

    def build_from(self, checkpoint: dict[str, Any]) -> None:
        """Build the layers from a checkpoint's spec. A method that stores more than the spec reads that here."""
        self.build(self.spec_type(**checkpoint[KEY]["spec"]))

    def restore(self, checkpoint: dict[str, Any], strict: bool = True) -> None:
        """Take the layers and the weights of a checkpoint that has been read."""
        self._stage = None
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"], strict)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load weights as torch does, with a short message if they do not fit."""
        require(self.spec is not None, "This model has no layers yet. Use load_from_checkpoint, or call `build(spec)`.")
        try:
            return super().load_state_dict(state_dict, strict, assign)
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()[:300]
            remedy = "Give the network that it was trained with, with the same settings."
            raise UserError(f"The checkpoint does not fit the model: {cause} {remedy}") from None

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = "cpu",
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """Return the trained model, in evaluation mode.

        Args:
            checkpoint_path: A file or a URL.
            map_location: The device to put the model on.
            strict: Whether the model must have exactly the checkpoint's weights. By default it must.
            weights_only: Lightning's argument. It makes no difference, since nsai never runs a checkpoint's pickle.
            arguments: These replace stored constructor arguments. Objects of your own classes, and any object
                of a run that was not started from the command line, must be passed here.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        model = constructed(cls, checkpoint, arguments, checkpoint_path)
        model.restore(checkpoint, model.strict_loading if strict is None else strict)
        return model.to(map_location or "cpu").eval()


class _BuildFirst(Callback):
    """Lightning sets callbacks up after the DataModule and before the module, so this one stands first among them."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if isinstance(pl_module, SpecModule):
            pl_module.connect(stage)
