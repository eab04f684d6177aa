"""Copy tensors from the host to a device."""

from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Move a tensor to a device. For CUDA, the host does not wait for the work that is queued there."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


def tensor_fields_on(batch: Any, device: torch.device | str) -> dict[str, Tensor]:
    """Move the tensors of a named tuple to a device, and return them by field name. Other fields are left out."""
    return {name: to_device(part, device) for name, part in batch._asdict().items() if isinstance(part, Tensor)}
