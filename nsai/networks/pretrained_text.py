"""A text encoder from the transformers library."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from nsai.errors import require
from nsai.networks.pretrained import Pretrained

log = logging.getLogger(__name__)

_KEPT_TEXTS = 100_000
_TEXTS_A_PASS = 32
_FADING = 0.7


class PretrainedTextEncoder(Pretrained):
    """From a list of texts to ``[texts, features]``. A frozen one encodes each text once.

    Args:
        name: A text model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        frozen: Whether the weights stay as they are, and dropout off.
        pooling: What to take, side by side, each with the layer to take it from: the ``mean`` over tokens, the
            start token (``cls``), the ``first`` token after it, or the ``opening``, a mean that fades with
            position. By default the last layer's mean, which keeps a text's topic and little of its form.
    """

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        frozen: bool = True,
        pooling: dict[Literal["mean", "cls", "first", "opening"], int] | None = None,
    ) -> None:
        super().__init__(name, frozen)
        self.pooling = pooling or {"mean": -1}
        self._encoded: dict[str, Tensor] = {}
        self._told_of_truncation = False

    def fetch_preprocessing(self) -> dict[str, Any]:
        from transformers import AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        longest = min(tokenizer.model_max_length, 512)
        return {
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "padding": tokenizer.pad_token_id or 0,
            "longest": longest,
        }

    def forward(self, texts: Sequence[str]) -> Tensor:
        if not self.frozen:
            return self._encode(texts)
        if len(self._encoded) > _KEPT_TEXTS:
            self._encoded.clear()
        new = sorted(dict.fromkeys(text for text in texts if text not in self._encoded), key=len)
        for start in range(0, len(new), _TEXTS_A_PASS):  # by length, so that little is padding
            group = new[start : start + _TEXTS_A_PASS]
            self._encoded.update(zip(group, self._encode(group).cpu(), strict=True))
        return torch.stack([self._encoded[text] for text in texts]).to(self.loaded().device)

    def _encode(self, texts: Sequence[str]) -> Tensor:
        model = self.loaded()
        encodings = self._tokenizer.encode_batch(list(texts))
        if not self._told_of_truncation and any(encoding.overflowing for encoding in encodings):
            self._told_of_truncation = True
            log.warning(f"{self.name} reads only the first {self.preprocessing['longest']} tokens of a longer text.")
        ids = torch.tensor([encoding.ids for encoding in encodings], device=model.device)
        mask = torch.tensor([encoding.attention_mask for encoding in encodings], device=model.device)
        layers = model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        deepest = len(layers) - 1
        require(all(abs(n) <= deepest for n in self.pooling.values()), f"{self.name} has layers 0 to {deepest}.")
        position = torch.arange(ids.shape[1], device=model.device)
        shapes = {"mean": position >= 0, "cls": position == 0, "first": position == 1, "opening": _FADING**position}
        weights = {kind: (mask * shapes[kind]).float()[..., None] for kind in self.pooling}
        pooled = [(layers[n].float() * weights[kind]).sum(1) / weights[kind].sum(1) for kind, n in self.pooling.items()]
        return torch.cat(pooled, dim=1)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.preprocessing["tokenizer"])
        tokenizer.enable_padding(pad_id=self.preprocessing["padding"])
        tokenizer.enable_truncation(self.preprocessing["longest"])
        return tokenizer
