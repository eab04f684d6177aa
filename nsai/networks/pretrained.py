"""Encoders from the transformers library, which a checkpoint can rebuild with no download."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import UserError, require


class Pretrained(nn.Module, ABC):
    """A published model. Like torch's lazy modules, it is empty until it is first called or loads a state dict.

    The state dict holds the model's config and its preprocessing beside the weights. Call the encoder once
    before making an optimiser.

    Args:
        name: A model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        frozen: Whether the weights stay as they are, and dropout off.
    """

    model: Any
    auto_class = "AutoModel"
    auto_options: Mapping[str, Any] = {}

    def __init__(self, name: str, frozen: bool = True) -> None:
        super().__init__()
        self.name, self.frozen = name, frozen
        self.preprocessing: dict[str, Any] = {}
        self.register_buffer("_place", torch.empty(0), persistent=False)  # follows `.to()` while there is no model

    @abstractmethod
    def fetch_preprocessing(self) -> dict[str, Any]:
        """What the publisher says about preparing inputs, as JSON values. It becomes ``self.preprocessing``."""

    @property
    def is_loaded(self) -> bool:
        return hasattr(self, "model")

    def loaded(self) -> Any:
        """The transformers model, fetched unless a state dict has supplied it."""
        if not self.is_loaded:
            import transformers  # slow to import

            fetch = getattr(transformers, self.auto_class).from_pretrained
            try:
                self.preprocessing = self.fetch_preprocessing()
                with torch.inference_mode(False):  # or a model first used to predict could never be trained
                    self._adopt(fetch(self.name, dtype=torch.float32, trust_remote_code=False, **self.auto_options))
            except (OSError, ValueError) as error:
                cause = str(error).partition("\n")[0]
                raise UserError(
                    f"The pretrained model {self.name!r} cannot be loaded: {cause} "
                    "Check the name and the network, or give the folder of a saved model."
                ) from None
        return self.model

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def get_extra_state(self) -> str:
        config = self.loaded().config.to_json_string(use_diff=False)
        return json.dumps({"config": json.loads(config), "preprocessing": self.preprocessing})

    def set_extra_state(self, state: str) -> None:
        """Torch calls this before it loads the submodules, so the model is there in time for its weights."""
        import transformers
        from transformers.initialization import no_init_weights

        saved = json.loads(state, object_hook=_without_code)
        self.preprocessing = saved["preprocessing"]
        if not self.is_loaded:
            config = transformers.AutoConfig.for_model(**saved["config"])
            build = getattr(transformers, self.auto_class).from_config
            with no_init_weights():  # the saved ones follow
                model = build(config, dtype=torch.float32, trust_remote_code=False)
            model.tie_weights()
            self._adopt(model)

    def _adopt(self, model: nn.Module) -> None:
        self.model = model.to(self.get_buffer("_place").device).requires_grad_(not self.frozen)
        self.train(self.training)  # transformers hands models over in evaluation mode


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    """A model's config can name a kernel on the hub, which transformers would fetch and import."""
    return {key: value for key, value in settings.items() if "_implementation" not in key}


class PretrainedImageEncoder(Pretrained):
    """From ``[images, 3, height, width]`` in [0, 1] to ``[images, features]``, the model's pooled output.

    Args:
        name: A vision model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        frozen: Whether the weights stay as they are, and dropout off.
        size: The side that images are resampled to. By default they stay as they come.
    """

    def __init__(self, name: str = "facebook/dinov2-small", frozen: bool = True, size: int | None = None) -> None:
        super().__init__(name, frozen)
        self.size = size

    def fetch_preprocessing(self) -> dict[str, Any]:
        from transformers import ImageProcessingMixin

        settings, _ = ImageProcessingMixin.get_image_processor_dict(self.name)
        return {"mean": settings.get("image_mean", [0.5] * 3), "std": settings.get("image_std", [0.5] * 3)}

    def _adopt(self, model: nn.Module) -> None:
        super()._adopt(model)
        for name, parameter in model.named_parameters():
            if name.endswith("mask_token"):  # only pretraining uses it, and DDP refuses a parameter with no gradient
                parameter.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        model = self.loaded()
        require(images.shape[1] in (1, 3), f"{self.name} takes grey or colour images, not {images.shape[1]} channels.")
        if self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bicubic", antialias=True)
        sides = getattr(model.config, "patch_size", 1)
        patch = sides if isinstance(sides, int) else max(sides)
        require(
            (side := min(images.shape[2:])) >= patch,
            f"{self.name} needs images of at least {patch} pixels a side, not {side}. "
            + ("Raise the encoder's `size`." if self.size else "Raise --data.size (for tables, --data.image_size)."),
        )
        mean, std = (images.new_tensor(self.preprocessing[key]).view(-1, 1, 1) for key in ("mean", "std"))
        return model(pixel_values=(images - mean) / std).pooler_output.flatten(1)
