"""A T5 model whose prompts and answers are sequences of texts, sentence numbers and marks.

Numbers and marks are written as T5's 100 sentinel tokens (``<extra_id_N>``), which are removed from texts. So no
sentence can be mistaken for the structure around it, whatever it contains.
"""

import enum
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.errors import require
from nsai.networks.pretrained_text import PretrainedText, by_length
from nsai.proofs.models.decoding import beam_search

_SENTINELS = 100
_IGNORE_INDEX = -100  # the label that cross_entropy skips
_TOKENS_PER_TRAINING_PASS = 1024  # a larger pass would be mostly padding
_TOKENS_PER_BEAM_SEARCH = 2**14  # prompt tokens times beams
_MAX_ANSWER_TOKENS = 96


class Mark(enum.Enum):
    """The markers that give a prompt or an answer its structure. The value is the number of the sentinel token."""

    GOAL = 99  # the goal follows
    CONCLUSION = 98  # a conclusion follows
    DONE = 97  # the conclusion is the goal
    KEYWORDS = 96  # words for the conclusion follow
    TRUNCATED = -1  # has no token, and ends an answer that ran out of tokens


MAX_SENTENCES = Mark.KEYWORDS.value
"""The sentinels below the marks number the sentences of a prompt, so it can have this many."""
Piece = str | int | Mark
"""A text, a sentence's number, or a mark."""
Pieces = tuple[Piece, ...]
"""A prompt or an answer."""
AnswerCache = dict[Pieces, list[tuple[Pieces, float]]]
"""Each prompt's answers, best first, with the geometric mean of their tokens' probabilities."""


class Writer(PretrainedText):
    """A trainable T5 model. T5's positions are relative, so a prompt of any length is read whole.

    Args:
        name: A T5 or flan-T5 model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        dropout: T5's dropout rate.

    Attributes:
        decode: The beam search. The speed benchmark puts transformers' ``generate`` in its place.
    """

    auto_class = "AutoModelForSeq2SeqLM"
    decode = staticmethod(beam_search)

    def __init__(self, name: str, dropout: float) -> None:
        super().__init__(name, frozen=False)
        require(0 <= dropout < 1, f"dropout must be from 0 to below 1, not {dropout}.")
        self.auto_options = {"dropout_rate": dropout}

    def _adopt(self, model: Any) -> None:
        kind = model.config.model_type
        require(kind == "t5", f"{self.name} is of the kind {kind}. The Entailer needs a T5 or flan-T5 model.")
        super()._adopt(model)
        for module in list(model.modules()):
            if type(getattr(module, "act", None)).__name__ == "NewGELUActivation":
                module.act = nn.GELU("tanh")  # the same function, in one kernel instead of eight
        model.register_load_state_dict_pre_hook(_untie_output_layer_if_saved_apart)

    def loss(self, prompts: Sequence[Pieces], answers: Sequence[Pieces]) -> Tensor:
        """Compute the teacher-forced cross-entropy of each prompt's answer.

        Returns:
            The mean over all the answers' tokens, a scalar.
        """
        model = self.loaded()
        sources = self.token_ids(prompts)
        targets = self.token_ids(answers)
        total = torch.zeros((), device=model.device)
        for group in by_length(list(map(len, sources)), _TOKENS_PER_TRAINING_PASS):
            labels = self.padded([targets[n] for n in group], _IGNORE_INDEX)
            shifted = model.prepare_decoder_input_ids_from_labels(labels)
            output = model(**self.inputs([sources[n] for n in group]), decoder_input_ids=shifted, use_cache=False)
            total += F.cross_entropy(output.logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
        return total / sum(map(len, targets))

    def write(self, prompts: Sequence[Pieces], beams: int, cache: AnswerCache) -> None:
        """Generate ``beams`` answers for each prompt that is not in the cache yet, and add them to it."""
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in cache]
        sources = self.token_ids(new)
        for group in by_length(list(map(len, sources)), _TOKENS_PER_BEAM_SEARCH // beams):
            decoded = self.decode(self.model, self.inputs([sources[n] for n in group]), beams, _MAX_ANSWER_TOKENS)
            for n, answers in zip(group, decoded, strict=True):
                cache[new[n]] = [(self._pieces(tokens), p) for tokens, p in answers]

    def token_ids(self, sequences: Sequence[Pieces]) -> list[list[int]]:
        """Tokenize each prompt or answer, and append the end-of-sequence token."""
        texts = list({piece for pieces in sequences for piece in pieces if isinstance(piece, str)})
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        tokens_of: dict[Piece, list[int]] = {piece: [token] for token, piece in self._sentinels.items()}
        # These are in T5's ordinary vocabulary too, so its tokenizer finds them even in plain text.
        reserved = {*self._sentinels, self._eos_token, self.preprocessing["padding"]}
        for text, encoding in zip(texts, encodings, strict=True):
            tokens_of[text] = [token for token in encoding.ids if token not in reserved]
        return [[*(token for piece in pieces for token in tokens_of[piece]), self._eos_token] for pieces in sequences]

    def _pieces(self, tokens: list[int]) -> Pieces:
        """Turn generated tokens back into pieces, as the inverse of `token_ids`."""
        ended = self._eos_token in tokens
        if ended:
            tokens = tokens[: tokens.index(self._eos_token)]
        pieces: list[Piece] = []
        for are_sentinels, run in itertools.groupby(tokens, key=lambda token: token in self._sentinels):
            if are_sentinels:
                pieces += [self._sentinels[token] for token in run]
            elif words := self.tokenizer.decode(list(run)).split():
                pieces.append(" ".join(words))
        if not ended:
            pieces.append(Mark.TRUNCATED)
        return tuple(pieces)

    @property
    def _eos_token(self) -> int:
        return self.loaded().config.eos_token_id

    @functools.cached_property
    def _sentinels(self) -> dict[int, Piece]:
        """The sentence number or the mark that each sentinel token stands for."""
        tokens = [self.tokenizer.token_to_id(f"<extra_id_{number}>") for number in range(_SENTINELS)]
        require(None not in tokens, f"{self.name} has no sentinel tokens. The Entailer needs a T5 model.")
        return {token: n if n < MAX_SENTENCES else Mark(n) for n, token in enumerate(tokens)}


def _untie_output_layer_if_saved_apart(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Give the output layer a weight of its own before a state dict is loaded, if the saved one has its own.

    A T5 that is built from a config ties that weight to the embeddings, but in flan-T5 the two differ.
    """
    saved_head = state.get(f"{prefix}lm_head.weight")
    is_tied = model.lm_head.weight is model.shared.weight
    if saved_head is not None and is_tied and not state[f"{prefix}shared.weight"].equal(saved_head):
        model.lm_head.weight = nn.Parameter(torch.empty_like(model.shared.weight))
