"""Encoders from the transformers library, which a checkpoint can rebuild with no download."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import UserError, require

_NEVER_READ = ("mask_token", "num_batches_tracked")  # by a forward pass outside pretraining


class Pretrained(nn.Module, ABC):
    """A published model. Like torch's lazy modules, it is empty until it is first called or loads a state dict.

    The state dict holds the model's config and its preprocessing beside the weights. Call the encoder once
    before making an optimiser.

    transformers fills in any weights that a published model lacks with random ones. Here such a model is refused,
    unless those weights can be left out, or are a head that is about to be trained.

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
            try:
                self.preprocessing = self.fetch_preprocessing()
                with torch.inference_mode(False):  # or a model first used to predict could never be trained
                    self._adopt(self._fetched())
            except (OSError, ValueError, ImportError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise UserError(
                    f"The pretrained model {self.name!r} cannot be loaded: {cause} "
                    "Check the name and the network, or give the folder of a saved model."
                ) from None
        return self.model

    def _fetched(self) -> nn.Module:
        import transformers  # slow to import

        model, report = getattr(transformers, self.auto_class).from_pretrained(
            self.name,
            dtype=torch.float32,
            trust_remote_code=False,
            use_kernels=False,  # or on a GPU, each `eval()` asks the Hub for code to run
            ignore_mismatched_sizes=True,  # they are reported, and refused below
            output_loading_info=True,
            **self.auto_options,
        )
        lacking = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        if random := sorted(key for key in lacking - self._excused(model, lacking) if not key.endswith(_NEVER_READ)):
            raise UserError(
                f"The pretrained model {self.name!r} does not bring {len(random)} of the weights of a "
                f"{type(model).__name__}, such as {random[0]}, so they would be random. Name a model that has them."
            )
        return model

    def _excused(self, model: Any, lacking: set[str]) -> set[str]:
        """Return those of the lacking weights that do no harm. A pooler is removed, as nothing depends on it."""
        if pooler := {key for key in lacking if key.startswith("pooler.")}:
            model.pooler = None
        return pooler

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def get_extra_state(self) -> str:
        """Describe the model apart from its weights, as JSON."""
        config = json.loads(self.loaded().config.to_json_string(use_diff=False))
        return json.dumps({"config": config, "preprocessing": self.preprocessing, "no_pooler": self._lacks_pooler})

    @property
    def _lacks_pooler(self) -> bool:
        return getattr(self.model, "pooler", True) is None

    def set_extra_state(self, state: str) -> None:
        """Torch calls this before it loads the submodules, so the model is there in time for its weights."""
        import transformers
        from transformers.initialization import no_init_weights

        saved = json.loads(state, object_hook=_without_code)
        self.preprocessing = saved["preprocessing"]
        if self.is_loaded and self._lacks_pooler and not saved.get("no_pooler"):
            del self.model  # the saved one was trained with a pooler, whose weights follow
        if not self.is_loaded:
            config = transformers.AutoConfig.for_model(**saved["config"])
            build = getattr(transformers, self.auto_class).from_config
            with no_init_weights():  # the saved ones follow
                model = build(config, dtype=torch.float32, trust_remote_code=False)
            model.tie_weights()
            if saved.get("no_pooler"):
                model.pooler = None
            self._adopt(model)

    def _adopt(self, model: nn.Module) -> None:
        self.model = model.to(self.get_buffer("_place").device).requires_grad_(not self.frozen)
        self.train(self.training)  # transformers hands models over in evaluation mode


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    """A model's config can name a kernel on the hub, which transformers would fetch and import."""
    return {key: value for key, value in settings.items() if "_implementation" not in key}


class PretrainedImageEncoder(Pretrained):
    """From ``[images, 3, height, width]`` in [0, 1] to ``[images, features]``, the model's pooled output.

    A model that was published without its pooler, as ViT classifiers are, gives its class token instead. The
    publisher's normalisation is applied here, so the images must not be normalised already.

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
        if not settings.get("do_normalize", True):
            return {"mean": [0.0] * 3, "std": [1.0] * 3}
        return {"mean": settings.get("image_mean", [0.5] * 3), "std": settings.get("image_std", [0.5] * 3)}

    def _adopt(self, model: nn.Module) -> None:
        super()._adopt(model)
        # ViT takes only the size that it was trained on, unless it may resample its position embeddings.
        resamples = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._forward_options = {"interpolate_pos_encoding": True} if resamples else {}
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
        output = model(pixel_values=(images - mean) / std, **self._forward_options)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        require(
            self._lacks_pooler and hasattr(model.embeddings, "cls_token"),
            f"{self.name} gives neither a pooled output nor a class token. Name a model for image classification.",
        )
        return output.last_hidden_state[:, 0]


def normalizes_images(network: nn.Module | None) -> bool:
    """Say whether a network holds a `PretrainedImageEncoder`, and so must be given images in [0, 1]."""
    return network is not None and any(isinstance(module, PretrainedImageEncoder) for module in network.modules())
