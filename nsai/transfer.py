"""From the host to a device."""

from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """To a CUDA device, without the host waiting for the work that is queued there."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


def tensor_fields_on(batch: Any, device: torch.device | str) -> dict[str, Tensor]:
    """The tensors among a named tuple's fields."""
    return {name: to_device(part, device) for name, part in batch._asdict().items() if isinstance(part, Tensor)}
