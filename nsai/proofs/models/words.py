"""A frozen encoder that gives a vector for each sentence and each word, and the stems by which words are matched."""

import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.io.cache import cached
from nsai.io.progress import with_progress
from nsai.networks.memo import Memo
from nsai.networks.pretrained_text import PretrainedText, by_length

STEM_BITS = 24  # a stem's id fits in this many bits, and a bigram's in twice as many
_WORD = re.compile(r"\w+")
_MAX_SENTENCES_IN_MEMORY = 20_000
_MIN_SENTENCES_FOR_DISK_CACHE = 2_000
_SENTENCES_PER_TOKENIZER_CALL = 8_192


@functools.lru_cache(100_000)
def _stem(word: str) -> str:
    import snowballstemmer  # slow to import, and the other methods need none

    return snowballstemmer.stemmer("english").stemWord(word.casefold())


def stems_of(text: str) -> list[str]:
    """Return the Snowball stem of each of the text's words, in order and in lower case."""
    return list(map(_stem, _WORD.findall(text)))


class EncodedSentence(NamedTuple):
    """Everything that the set scorer needs to know about one sentence. The tensors are on the CPU.

    Attributes:
        vector: ``[features]``, the mean of the tokens' hidden states, normalized to length 1.
        word_vectors: ``[words, features]``, the hidden state of each word's first token, in half precision.
        terms: ``[words, 2]``, the id of each word's stem, and that of the bigram of stems that ends with it.
        is_first_use: ``[words, 2]``, whether no earlier word of the sentence has that term. It is false for the
            first word's bigram, which does not exist.
    """

    vector: Tensor
    word_vectors: Tensor
    terms: Tensor
    is_first_use: Tensor


class WordEncoder(PretrainedText):
    """A frozen sentence encoder that keeps its results in memory, so that a sentence is encoded only once.

    Args:
        name: A sentence encoder on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, frozen=True)
        self.memo = Memo(self._encode, _MAX_SENTENCES_IN_MEMORY)
        self._stem_ids: dict[str, int] = {}

    def forward(self, texts: Sequence[str]) -> list[EncodedSentence]:
        """Return the encoding of each text, in order."""
        return self.memo(texts)

    def stem_ids(self, text: str) -> list[int]:
        """Return the id of each word's stem. Ids count from 1, in the order in which this encoder meets the stems."""
        return [self._stem_ids.setdefault(stem, len(self._stem_ids) + 1) for stem in stems_of(text)]

    def sentence_vectors(self, texts: Sequence[str]) -> Tensor:
        """Encode a corpus without its word vectors, which take ten times the memory. A large one is cached on disk.

        Returns:
            ``[texts, features]`` unit vectors, on the CPU.
        """

        def encode() -> Tensor:
            vectors = torch.empty(len(texts), self.loaded().config.hidden_size)
            for position, _, states in self._hidden_states(texts):
                vectors[position] = _sentence_vector(states)
            return vectors

        if len(texts) < _MIN_SENTENCES_FOR_DISK_CACHE:
            return encode()
        return cached(f"sentence vectors {self._fingerprint()} {texts[0]}", [], encode, version=repr(texts))

    def _fingerprint(self) -> str:
        """Hash what the vectors depend on besides the texts: the tokenizer, the precision and the weights."""
        model = self.loaded()
        digest = hashlib.sha256(repr((self.preprocessing, torch.is_autocast_enabled(model.device.type))).encode())
        for parameter in model.parameters():
            digest.update(parameter.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _hidden_states(self, texts: Sequence[str]) -> Iterator[tuple[int, Any, Tensor]]:
        """Yield each text's position, its tokenizer encoding and its ``[tokens, features]`` states, in any order."""
        return with_progress(self._run_model(texts), "Embedding sentences", len(texts))

    def _run_model(self, texts: Sequence[str]) -> Iterator[tuple[int, Any, Tensor]]:
        for start in range(0, len(texts), _SENTENCES_PER_TOKENIZER_CALL):
            chunk = texts[start : start + _SENTENCES_PER_TOKENIZER_CALL]
            encodings = self.tokenized([text.removesuffix(".") for text in chunk])
            for group in by_length(list(map(len, encodings))):
                output = self.loaded()(**self.inputs([encodings[n].ids for n in group]))
                for n, padded_states in zip(group, output.last_hidden_state.float().cpu(), strict=True):
                    yield start + n, encodings[n], padded_states[: len(encodings[n])]

    def _encode(self, texts: Sequence[str]) -> list[EncodedSentence]:
        by_position = {}
        # What validation encodes is used again in training, and autograd refuses tensors from inference mode.
        with torch.inference_mode(False), torch.no_grad():
            for position, encoding, states in self._hidden_states(texts):
                text = texts[position]
                # A word that has no token takes the start token's vector.
                first_tokens = [encoding.char_to_token(word.start()) or 0 for word in _WORD.finditer(text)]
                terms, is_first_use = _terms(self.stem_ids(text))
                word_vectors = states[first_tokens].half()
                by_position[position] = EncodedSentence(_sentence_vector(states), word_vectors, terms, is_first_use)
        return [by_position[position] for position in range(len(texts))]


def _sentence_vector(states: Tensor) -> Tensor:
    return F.normalize(states.mean(dim=0), dim=0)


def _terms(stems: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Build a sentence's ``terms`` and ``is_first_use`` from the ids of its stems."""
    terms = []
    is_first_use = []
    seen: set[int] = set()
    previous = 0
    for position, stem in enumerate(stems):
        bigram = ((previous + 1) << STEM_BITS) | stem  # the high bits are never 0, so no stem has this id
        terms.append((stem, bigram))
        is_first_use.append((stem not in seen, position > 0 and bigram not in seen))
        seen.update((stem, bigram))
        previous = stem
    return torch.tensor(terms, dtype=torch.long).view(-1, 2), torch.tensor(is_first_use, dtype=torch.bool).view(-1, 2)
