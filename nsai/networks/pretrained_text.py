"""Text models from the transformers library."""

import copy
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor

from nsai.errors import require
from nsai.io.progress import with_progress
from nsai.networks.memo import Memo
from nsai.networks.pretrained import Pretrained
from nsai.transfer import to_device

log = logging.getLogger(__name__)

_MAX_CACHED_TEXTS = 100_000
_TOKENS_PER_BATCH = 1024
_OPENING_DECAY = 0.7  # in `opening` pooling, each token weighs this much of the one before


class PretrainedText(Pretrained):
    """A published text model together with its tokenizer. Subclasses supply ``forward``."""

    _warned_of_truncation = False

    def fetch_preprocessing(self) -> dict[str, Any]:
        """Fetch the serialised tokenizer, the id of its padding token, and the most tokens that the model reads."""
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
        """Build the tokenizer from ``preprocessing``, with padding and truncation off.

        A text that spells a special token, such as ``[SEP]``, is read as plain text.
        """
        from tokenizers import Tokenizer

        self.loaded()
        tokenizer = Tokenizer.from_str(self.preprocessing["tokenizer"])
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        return tokenizer

    def tokenized(self, texts: Sequence[str] | Sequence[tuple[str, str]]) -> list[Any]:
        """Return a ``tokenizers.Encoding`` for each text or pair, truncated to the length that the model reads."""
        tokenizer = self.tokenizer  # comes first, because it fetches `preprocessing`
        longest = self.preprocessing["longest"]
        tokenizer.enable_truncation(longest)
        encodings = tokenizer.encode_batch(list(texts))
        if not self._warned_of_truncation and any(encoding.overflowing for encoding in encodings):
            self._warned_of_truncation = True
            log.warning(f"{self.name} reads only the first {longest} tokens of a longer text.")
        return encodings

    def padded(self, rows: Sequence[Sequence[int]], filler: int = 0) -> Tensor:
        """Pad the rows on the right with ``filler``, and return them as ``[rows, longest]`` on the model's device."""
        width = max(map(len, rows))
        table = torch.tensor([list(row) + [filler] * (width - len(row)) for row in rows])
        return to_device(table, self.loaded().device)

    def inputs(self, ids: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        """Turn the token ids of several texts into the model's ``input_ids`` and ``attention_mask``."""
        return {
            "input_ids": self.padded(ids, self.preprocessing["padding"]),
            "attention_mask": self.padded([[1] * len(row) for row in ids]),
        }

    def __getstate__(self) -> dict[str, Any]:
        """Leave the tokenizer out of copies and pickles, where it would lose ``encode_special_tokens``."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("tokenizer", None)  # it is built again on first use
        return state


def by_length(lengths: Sequence[int], tokens: int = _TOKENS_PER_BATCH) -> Iterator[list[int]]:
    """Bucket sequences by their length, so that batches need little padding.

    Args:
        lengths: The number of tokens in each sequence.
        tokens: The most tokens in a padded batch. A longer sequence gets a batch to itself.

    Yields:
        The indices of each batch's sequences, shortest first.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


class PretrainedTextEncoder(PretrainedText):
    """Encodes each text as one vector, by pooling the model's hidden states. A frozen encoder caches the vectors.

    Args:
        name: A text model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        frozen: Whether the weights stay as they are, and dropout off.
        pooling: Maps each way of pooling to the layer that it reads. The results are concatenated. The ways are
            the ``mean`` over tokens, the start token (``cls``), the ``first`` token after it, and the ``opening``,
            a mean whose weights decay with position. The default is the last layer's mean, which keeps a text's
            topic and little of its form.
    """

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        frozen: bool = True,
        pooling: dict[Literal["mean", "cls", "first", "opening"], int] | None = None,
    ) -> None:
        super().__init__(name, frozen)
        self.pooling = pooling or {"mean": -1}
        self.memo = Memo(self._encode_in_batches, _MAX_CACHED_TEXTS)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Encode the texts as ``[texts, features]``, with the model's hidden size for each way of pooling."""
        if not self.frozen:
            return self._encode(texts)
        return to_device(torch.stack(self.memo(texts)), self.loaded().device)

    def _encode_in_batches(self, texts: Sequence[str]) -> list[Tensor]:
        estimated_tokens = [len(text) // 4 + 2 for text in texts]
        vectors: dict[int, Tensor] = {}
        batches = list(by_length(estimated_tokens))
        for batch in with_progress(batches, "Embedding batches of texts", len(batches)):
            encoded = self._encode([texts[index] for index in batch]).cpu()
            # Copies, because pickle would write the whole batch again for each view of it.
            vectors.update(zip(batch, map(torch.clone, encoded), strict=True))
        return [vectors[index] for index in range(len(texts))]

    def _encode(self, texts: Sequence[str]) -> Tensor:
        inputs = self.inputs([encoding.ids for encoding in self.tokenized(texts)])
        layers = self.loaded()(**inputs, output_hidden_states=True).hidden_states
        deepest = len(layers) - 1
        require(all(abs(n) <= deepest for n in self.pooling.values()), f"{self.name} has layers 0 to {deepest}.")
        pooled = [_pool(layers[layer], inputs["attention_mask"], kind) for kind, layer in self.pooling.items()]
        return torch.cat(pooled, dim=1)

    # A transformers model that returns its hidden states does not survive pickling. It has forward hooks that are
    # closures, and it relies on a registry that only its constructor fills, which is empty in a new process. So a
    # pickle holds the model's config and parameters, and the model is built again from them.

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.is_loaded:
            state["_modules"] = {name: module for name, module in self._modules.items() if name != "model"}
            state["_pickled_model"] = self.get_extra_state(), self.model.state_dict(keep_vars=True)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickled_model = state.pop("_pickled_model", None)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if pickled_model:
            config, tensors = pickled_model
            self.set_extra_state(config)
            for name, parameter in self.model.named_parameters():
                parameter.requires_grad_(tensors[name].requires_grad)  # some layers may have been frozen
            self.model.load_state_dict(tensors, assign=True)  # an optimiser in the same pickle keeps its parameters

    def __deepcopy__(self, copied: dict[int, Any]) -> Self:
        """Copy the model as it is, with any hooks. Within one process it need not be built again."""
        clone = copied[id(self)] = object.__new__(type(self))
        clone.__setstate__(copy.deepcopy(super().__getstate__(), copied))
        return clone


def _pool(states: Tensor, mask: Tensor, kind: str) -> Tensor:
    """Take a weighted mean of ``[texts, tokens, features]`` over the tokens in the ``[texts, tokens]`` mask."""
    position = torch.arange(mask.shape[1], device=mask.device)
    position_weights = {
        "mean": torch.ones_like(position),
        "cls": position == 0,
        "first": position == 1,
        "opening": _OPENING_DECAY**position,
    }
    weights = (mask * position_weights[kind]).float()[..., None]
    return (states.float() * weights).sum(1) / weights.sum(1)


class PairScorer(PretrainedText):
    """A cross-encoder, which reads two texts as one input and scores the pair.

    Args:
        name: A text model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote. One without a
            head of one output gets a new one to train, and is refused if it is frozen.
        frozen: Whether the weights stay as they are, and dropout off.
    """

    auto_class = "AutoModelForSequenceClassification"
    auto_options = {"num_labels": 1}

    def __init__(self, name: str = "cross-encoder/ms-marco-MiniLM-L6-v2", frozen: bool = False) -> None:
        super().__init__(name, frozen)

    def _excused(self, model: Any, lacking: set[str]) -> set[str]:
        """Excuse a head that will be trained. BERT's pooler is a part of its head."""
        body = f"{model.base_model_prefix}."
        head = {key for key in lacking if not key.startswith(body) or key.startswith(f"{body}pooler.")}
        if self.frozen or not head:
            return set()
        log.info(f"{self.name} has no head that gives one score, so a new one starts from random weights.")
        return head

    def forward(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        """Return one logit per pair, as ``[pairs]``."""
        model = self.loaded()
        encodings = self.tokenized(pairs)
        scores = torch.zeros(len(pairs), device=model.device)
        for batch in by_length([len(encoding) for encoding in encodings]):
            inputs = self.inputs([encodings[index].ids for index in batch])
            if getattr(model.config, "type_vocab_size", 0) > 1:  # the model tells the two texts apart by segment ids
                inputs["token_type_ids"] = self.padded([encodings[index].type_ids for index in batch])
            scores[batch] = model(**inputs).logits[:, 0].float()
        return scores
