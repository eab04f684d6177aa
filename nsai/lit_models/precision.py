"""Choose the default precision for the hardware."""

from typing import Any, Literal

import torch


def fastest_precision(accelerator: Any) -> Literal["bf16-mixed", "32-true"]:
    """Return Lightning's ``precision`` setting for an ``accelerator`` setting.

    That is mixed bfloat16 where the hardware supports it natively. Emulated bfloat16 is slower than float32.
    """
    if accelerator in {"auto", "gpu", "cuda"} and torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bf16-mixed" if native else "32-true"
