"""Sentences as a vector each and a vector a word, with the stems by which words are matched."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.networks.pretrained_text import PretrainedText, by_length

STEM_BITS = 24
_WORD = re.compile(r"\w+")
_KEPT_SENTENCES = 50_000


@functools.lru_cache(100_000)
def _stem(word: str) -> str:
    import snowballstemmer  # slow to import, and the other methods need none

    return snowballstemmer.stemmer("english").stemWord(word)


def stems_of(text: str) -> list[str]:
    return [_stem(word.casefold()) for word in _WORD.findall(text)]


class Reading(NamedTuple):
    vector: Tensor  # [features], of length 1
    words: Tensor  # [words, features], in half precision
    terms: Tensor  # [words, 2]: a number for the stem, and one for it together with the stem before
    fresh: Tensor  # [words, 2]: whether the sentence has not had that term yet


class WordEncoder(PretrainedText):
    """A frozen sentence encoder, which reads each sentence once."""

    def __init__(self, name: str) -> None:
        super().__init__(name, frozen=True)
        self._readings: dict[str, Reading] = {}
        self._stem_numbers: dict[str, int] = {}

    def forward(self, texts: Sequence[str]) -> list[Reading]:
        new = [text for text in dict.fromkeys(texts) if text not in self._readings]
        # Readings outlive validation, whose inference tensors could not be trained on.
        with torch.inference_mode(False), torch.no_grad():
            for group in by_length([len(text) // 4 + 2 for text in new]):
                part = [new[n] for n in group]
                encodings = self.tokenized([text.removesuffix(".") for text in part])
                states = self.loaded()(**self.inputs([encoding.ids for encoding in encodings])).last_hidden_state
                self._readings.update(zip(part, map(self._reading, part, encodings, states.float().cpu()), strict=True))
        return [self._readings[text] for text in texts]

    def forget_all_but(self, pools: Sequence[Sequence[str]]) -> None:
        """Keeps memory bounded over a long input. It does nothing while few others are held."""
        if len(self._readings) > sum(map(len, pools)) + _KEPT_SENTENCES:
            self._readings = {text: self._readings[text] for pool in pools for text in pool if text in self._readings}

    def _reading(self, text: str, encoding: Any, states: Tensor) -> Reading:
        # A word that has no token takes the start token's vector.
        tokens = [encoding.char_to_token(word.start()) or 0 for word in _WORD.finditer(text)]
        stems = [self._stem_numbers.setdefault(stem, len(self._stem_numbers) + 1) for stem in stems_of(text)]
        terms = [(stem, (before + 1) << STEM_BITS | stem) for before, stem in zip([0, *stems], stems, strict=False)]
        seen: set[int] = set()
        fresh = []
        for place, (stem, pair) in enumerate(terms):
            fresh.append((stem not in seen, place > 0 and pair not in seen))
            seen.update((stem, pair))
        return Reading(
            F.normalize(states[: len(encoding)].mean(dim=0), dim=0),
            states[tokens].half(),
            torch.tensor(terms, dtype=torch.long).view(-1, 2),
            torch.tensor(fresh, dtype=torch.bool).view(-1, 2),
        )
