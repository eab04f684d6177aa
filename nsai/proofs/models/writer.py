"""T5, reading and writing sequences of texts and marks.

Marks and sentence numbers are T5's sentinel tokens, which are kept out of texts. So a sentence may hold anything.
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
_IGNORED = -100
_TRAINING_TOKENS = 1024  # in one pass; more would be mostly padding
_SEARCHED_TOKENS = 2**14  # in one search, over all beams
_LONGEST_ANSWER = 96


class Mark(enum.Enum):
    GOAL = 99
    SO = 98  # a conclusion follows
    DONE = 97  # the conclusion is the goal
    KEEP = 96  # words for the conclusion follow
    CUT = -1  # ends an answer that ran out of tokens


MOST_SENTENCES = Mark.KEEP.value
Piece = str | int | Mark
"""A text, a sentence's number, or a mark."""
Prompt = tuple[Piece, ...]
Written = dict[Prompt, list[tuple[Prompt, float]]]
"""Each prompt's answers, with the geometric mean of their tokens' probabilities."""


class Writer(PretrainedText):
    """T5's positions are relative, so a prompt of any length is read whole."""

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
        for part in list(model.modules()):
            if type(getattr(part, "act", None)).__name__ == "NewGELUActivation":
                part.act = nn.GELU("tanh")  # the same function, in one pass for eight
        model.register_load_state_dict_pre_hook(_untie_where_saved_apart)

    def loss(self, prompts: Sequence[Prompt], answers: Sequence[Prompt]) -> Tensor:
        """The mean over the answers' tokens."""
        model, sources, targets = self.loaded(), self.token_ids(prompts), self.token_ids(answers)
        total = torch.zeros((), device=model.device)
        for group in by_length(list(map(len, sources)), _TRAINING_TOKENS):
            labels = self.padded([targets[n] for n in group], _IGNORED)
            shifted = model.prepare_decoder_input_ids_from_labels(labels)
            output = model(**self.inputs([sources[n] for n in group]), decoder_input_ids=shifted, use_cache=False)
            total += F.cross_entropy(output.logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
        return total / sum(map(len, targets))

    def write(self, prompts: Sequence[Prompt], beams: int, written: Written) -> None:
        """Add the answers to the prompts that ``written`` lacks. Each is encoded once, for all of its beams."""
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in written]
        sources = self.token_ids(new)
        for group in by_length(list(map(len, sources)), _SEARCHED_TOKENS // beams):
            found = self.decode(self.model, self.inputs([sources[n] for n in group]), beams, _LONGEST_ANSWER)
            for n, answers in zip(group, found, strict=True):
                written[new[n]] = [(self._pieces(answer), p) for answer, p in answers]

    def token_ids(self, sequences: Sequence[Prompt]) -> list[list[int]]:
        texts = list({piece for pieces in sequences for piece in pieces if isinstance(piece, str)})
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids: dict[Any, list[int]] = {piece: [token] for token, piece in self._sentinels.items()}
        reserved = {*self._sentinels, self._end, self.preprocessing["padding"]}  # T5 finds these even in plain text
        for text, encoding in zip(texts, encodings, strict=True):
            ids[text] = [token for token in encoding.ids if token not in reserved]
        return [[*(token for piece in pieces for token in ids[piece]), self._end] for pieces in sequences]

    def _pieces(self, tokens: list[int]) -> Prompt:
        ended = self._end in tokens
        pieces: list[Piece] = []
        for special, run in itertools.groupby(
            tokens[: tokens.index(self._end)] if ended else tokens, self._is_sentinel
        ):
            if special:
                pieces += map(self._sentinels.__getitem__, run)
            elif text := " ".join(self.tokenizer.decode(list(run)).split()):
                pieces.append(text)
        return tuple(pieces) if ended else (*pieces, Mark.CUT)

    def _is_sentinel(self, token: int) -> bool:
        return token in self._sentinels

    @property
    def _end(self) -> int:
        return self.loaded().config.eos_token_id

    @functools.cached_property
    def _sentinels(self) -> dict[int, Piece]:
        tokens = [self.tokenizer.token_to_id(f"<extra_id_{number}>") for number in range(_SENTINELS)]
        require(None not in tokens, f"{self.name} has no sentinel tokens. The Entailer needs a T5 model.")
        return {token: n if n < MOST_SENTENCES else Mark(n) for n, token in enumerate(tokens)}


def _untie_where_saved_apart(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Built from a config, T5 shares its output layer with its embeddings. flan-T5 has two of its own."""
    head = state.get(f"{prefix}lm_head.weight")
    tied = head is not None and model.lm_head.weight is model.shared.weight
    if tied and not state[f"{prefix}shared.weight"].equal(head):
        model.lm_head.weight = nn.Parameter(torch.empty_like(model.shared.weight))
