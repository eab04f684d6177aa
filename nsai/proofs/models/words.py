"""Sentences as a vector each and a vector a word, with the stems by which words are matched."""

import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.io.cache import cached
from nsai.networks.memo import Memo
from nsai.networks.pretrained_text import PretrainedText, by_length

STEM_BITS = 24
_WORD = re.compile(r"\w+")
_KEPT_SENTENCES = 20_000
_WORTH_SAVING = 2_000  # sentences
_TOKENIZED_AT_ONCE = 8_192


@functools.lru_cache(100_000)
def _stem(word: str) -> str:
    import snowballstemmer  # slow to import, and the other methods need none

    return snowballstemmer.stemmer("english").stemWord(word.casefold())


def stems_of(text: str) -> list[str]:
    return list(map(_stem, _WORD.findall(text)))


class EncodedSentence(NamedTuple):
    vector: Tensor  # [features], of length 1
    words: Tensor  # [words, features], in half precision
    terms: Tensor  # [words, 2]: a number for the stem, and one for it together with the stem before
    fresh: Tensor  # [words, 2]: whether the sentence has not had that term yet


class WordEncoder(PretrainedText):
    """A frozen sentence encoder, which reads each sentence once."""

    def __init__(self, name: str) -> None:
        super().__init__(name, frozen=True)
        self.memo = Memo(self._read, _KEPT_SENTENCES)
        self._stem_numbers: dict[str, int] = {}

    def forward(self, texts: Sequence[str]) -> list[EncodedSentence]:
        return self.memo(texts)

    def stem_numbers(self, text: str) -> list[int]:
        return [self._stem_numbers.setdefault(stem, len(self._stem_numbers) + 1) for stem in stems_of(text)]

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """``[texts, features]``, without the words' vectors, which are ten times as large. A corpus's are saved."""

        def encoded() -> Tensor:
            vectors = torch.empty(len(texts), self.loaded().config.hidden_size)
            for place, _, states in self._states(texts):
                vectors[place] = _vector(states)
            return vectors

        if len(texts) < _WORTH_SAVING:
            return encoded()
        return cached(f"sentence vectors {self._fingerprint()} {texts[0]}", [], encoded, version=repr(texts))

    def _fingerprint(self) -> str:
        model = self.loaded()
        digest = hashlib.sha256(repr((self.preprocessing, torch.is_autocast_enabled(model.device.type))).encode())
        for parameter in model.parameters():
            digest.update(parameter.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _states(self, texts: Sequence[str]) -> Iterator[tuple[int, Any, Tensor]]:
        """Each text's position, its tokens, and their ``[tokens, features]``, in no set order."""
        for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
            encodings = self.tokenized([text.removesuffix(".") for text in texts[start : start + _TOKENIZED_AT_ONCE]])
            for group in by_length(list(map(len, encodings))):
                states = self.loaded()(**self.inputs([encodings[n].ids for n in group])).last_hidden_state
                for n, own in zip(group, states.float().cpu(), strict=True):
                    yield start + n, encodings[n], own[: len(encodings[n])]

    def _read(self, texts: Sequence[str]) -> list[EncodedSentence]:
        # Readings outlive validation, whose inference tensors could not be trained on.
        with torch.inference_mode(False), torch.no_grad():
            readings = {place: self._reading(texts[place], *found) for place, *found in self._states(texts)}
        return [readings[place] for place in range(len(texts))]

    def _reading(self, text: str, encoding: Any, states: Tensor) -> EncodedSentence:
        # A word that has no token takes the start token's vector.
        tokens = [encoding.char_to_token(word.start()) or 0 for word in _WORD.finditer(text)]
        stems = self.stem_numbers(text)
        terms = [(stem, (before + 1) << STEM_BITS | stem) for before, stem in zip([0, *stems], stems, strict=False)]
        seen: set[int] = set()
        fresh = []
        for place, (stem, pair) in enumerate(terms):
            fresh.append((stem not in seen, place > 0 and pair not in seen))
            seen.update((stem, pair))
        return EncodedSentence(
            _vector(states),
            states[tokens].half(),
            torch.tensor(terms, dtype=torch.long).view(-1, 2),
            torch.tensor(fresh, dtype=torch.bool).view(-1, 2),
        )


def _vector(states: Tensor) -> Tensor:
    return F.normalize(states.mean(dim=0), dim=0)
