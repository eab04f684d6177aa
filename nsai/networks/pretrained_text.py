"""Text models from the transformers library."""

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from nsai.errors import require
from nsai.networks.memo import Memo
from nsai.networks.pretrained import Pretrained
from nsai.transfer import to_device

log = logging.getLogger(__name__)

_KEPT_TEXTS = 100_000
_TOKENS_A_PASS = 1024
_FADING = 0.7


class PretrainedText(Pretrained):
    """A published text model, with its tokenizer."""

    _told_of_truncation = False

    def fetch_preprocessing(self) -> dict[str, Any]:
        from transformers import AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        longest = min(tokenizer.model_max_length, 512)
        return {
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "padding": tokenizer.pad_token_id or 0,
            "longest": longest,
        }

    @functools.cached_property
    def tokenizer(self) -> Any:
        """It neither pads nor truncates, and reads a text that spells a special token as plain text."""
        from tokenizers import Tokenizer

        self.loaded()
        tokenizer = Tokenizer.from_str(self.preprocessing["tokenizer"])
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        return tokenizer

    def tokenized(self, texts: Sequence[str] | Sequence[tuple[str, str]]) -> list[Any]:
        """The encoding of each text or pair, cut to the length that the model reads."""
        self.tokenizer.enable_truncation(longest := self.preprocessing["longest"])
        encodings = self.tokenizer.encode_batch(list(texts))
        if not self._told_of_truncation and any(encoding.overflowing for encoding in encodings):
            self._told_of_truncation = True
            log.warning(f"{self.name} reads only the first {longest} tokens of a longer text.")
        return encodings

    def padded(self, rows: Sequence[Sequence[int]], filler: int = 0) -> Tensor:
        width = max(map(len, rows))
        return to_device(torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows]), self.loaded().device)

    def inputs(self, ids: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        return {
            "input_ids": self.padded(ids, self.preprocessing["padding"]),
            "attention_mask": self.padded([[1] * len(row) for row in ids]),
        }


def by_length(lengths: Sequence[int], tokens: int = _TOKENS_A_PASS) -> Iterator[list[int]]:
    """The positions, in groups of like length that fill about ``tokens``, so that little is padding."""
    group: list[int] = []
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[position] > tokens:
            yield group
            group = []
        group.append(position)
    if group:
        yield group


class PretrainedTextEncoder(PretrainedText):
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
        self.memo = Memo(self._encode_in_groups, _KEPT_TEXTS)

    def forward(self, texts: Sequence[str]) -> Tensor:
        return to_device(torch.stack(self.memo(texts)), self.loaded().device) if self.frozen else self._encode(texts)

    def _encode_in_groups(self, texts: Sequence[str]) -> list[Tensor]:
        vectors: dict[int, Tensor] = {}
        for group in by_length([len(text) // 4 + 2 for text in texts]):  # about its tokens
            vectors.update(zip(group, self._encode([texts[n] for n in group]).cpu(), strict=True))
        return [vectors[n] for n in range(len(texts))]

    def _encode(self, texts: Sequence[str]) -> Tensor:
        model = self.loaded()
        inputs = self.inputs([encoding.ids for encoding in self.tokenized(texts)])
        ids, mask = inputs.values()
        layers = model(**inputs, output_hidden_states=True).hidden_states
        deepest = len(layers) - 1
        require(all(abs(n) <= deepest for n in self.pooling.values()), f"{self.name} has layers 0 to {deepest}.")
        position = torch.arange(ids.shape[1], device=model.device)
        shapes = {"mean": position >= 0, "cls": position == 0, "first": position == 1, "opening": _FADING**position}
        weights = {kind: (mask * shapes[kind]).float()[..., None] for kind in self.pooling}
        pooled = [(layers[n].float() * weights[kind]).sum(1) / weights[kind].sum(1) for kind, n in self.pooling.items()]
        return torch.cat(pooled, dim=1)


class PairScorer(PretrainedText):
    """From pairs of texts, each read as one input, to a ``[pairs]`` score that is not yet squashed.

    Args:
        name: A text model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote. One without a
            head of one output gets a new one.
        frozen: Whether the weights stay as they are, and dropout off.
    """

    auto_class = "AutoModelForSequenceClassification"
    auto_options = {"num_labels": 1, "ignore_mismatched_sizes": True}

    def __init__(self, name: str = "cross-encoder/ms-marco-MiniLM-L6-v2", frozen: bool = False) -> None:
        super().__init__(name, frozen)

    def forward(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        model, encodings = self.loaded(), self.tokenized(pairs)
        scores = torch.zeros(len(pairs), device=model.device)
        for group in by_length([len(encoding) for encoding in encodings]):
            inputs = self.inputs([encodings[n].ids for n in group])
            if getattr(model.config, "type_vocab_size", 0) > 1:
                inputs["token_type_ids"] = self.padded([encodings[n].type_ids for n in group])
            scores[group] = model(**inputs).logits[:, 0].float()
        return scores
