"""Making a learner from a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from lightning.pytorch import Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import nn

from nsai.io.checkpoints import KEY, verified_download, verify_file
from nsai.io.trust import foreign_classes, rebuilt, require_kind
from nsai.networks.pretrained import Pretrained

T = TypeVar("T")


class _VerifyingCheckpointIO(TorchCheckpointIO):
    """Lightning's own reading and writing of checkpoints, but for refusing a damaged one."""

    def load_checkpoint(self, path: str | Path, *arguments: Any, **options: Any) -> dict[str, Any]:
        if "://" in str(path):
            verified_download(str(path))
        else:
            verify_file(Path(path))
        return super().load_checkpoint(path, *arguments, **options)


def verify_checkpoints_of(trainer: Trainer) -> None:
    """Have a user's Trainer refuse a damaged checkpoint. A plugin of theirs is left alone: it may have any format."""
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = _VerifyingCheckpointIO()


def constructed(kind: type[T], checkpoint: Mapping[str, Any], arguments: Mapping[str, Any], origin: str | Path) -> T:
    """Call a learner's constructor with the arguments that a checkpoint stores, or ``arguments`` in their place."""
    config = checkpoint[KEY].get("config")
    stored = config["model"] if config else {"init_args": checkpoint.get("hyper_parameters", {})}
    return rebuilt(kind, stored, arguments, origin)


def require_own_kind(kind: type, checkpoint: Mapping[str, Any]) -> None:
    """Refuse the checkpoint of another of nsai's learners."""
    config = checkpoint[KEY].get("config")
    if config and not foreign_classes(config["model"] | {"init_args": None}):
        require_kind(kind, config["model"], "The checkpoint")


def restore_pretrained_architectures(networks: Mapping[str, nn.Module], state_dict: Mapping[str, Any]) -> None:
    """Give each pretrained network the architecture that a checkpoint stores, so that building downloads nothing.

    Args:
        networks: Modules, each by the path under which the state dict has it.
        state_dict: The checkpoint's.
    """
    for prefix, network in networks.items():
        for path, module in list(network.named_modules(prefix=prefix)):
            if isinstance(module, Pretrained) and (state := state_dict.get(f"{path}._extra_state")):
                module.set_extra_state(state)
