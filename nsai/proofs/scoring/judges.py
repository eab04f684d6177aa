"""The judges, which decide whether a predicted conclusion says the same as the gold one."""

import re
from collections.abc import Sequence
from typing import Any

from nsai.errors import require

PROXY = "proxy"
BLEURT = "bleurt"
_BLEURT_MODEL = "Elron/bleurt-large-512"
_BLEURT_THRESHOLD = 0.28
_PROXY_PERCENT = 45
# The official scorer replaces every character by a space, except most of printable ASCII and these code points.
_BEYOND_ASCII = (
    *(163, 171, 173, 174, 176, 187, 201, 206, 220, 223, 224, 225, 226, 228, 231, 232, 233, 234, 238, 243, 244, 246),
    *(249, 251, 252, 259, 351, 355, 537, 539, 1072, 1074, 1076, 1077, 1080, 1082, 1083, 1084, 1085, 1086, 1088),
    *(1089, 1090, 1091, 8211, 8212, 8216, 8217, 8220, 8221, 8222, 8226, 8242, 8364, 9601),
)
_BLANKED = re.compile(rf"[^ -~{''.join(map(chr, _BEYOND_ASCII))}]|[<\\^`{{}}~]")


def _prepared(text: str) -> str:
    """Normalize a text as the official scorer does before it calls its judge."""
    return re.sub(" +", " ", _BLANKED.sub(" ", text.lower()))


class NamedJudge:
    """A judge of (gold, predicted) pairs of conclusions, chosen by name.

    Args:
        name: ``proxy`` passes a pair that shares 45% of its words. ``bleurt`` is the official judge. Any other
            name is a cross-encoder with one output, on the Hugging Face hub or in a folder, held to BLEURT's 0.28.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.scorer = None
        if name != PROXY:
            from nsai.networks.pretrained_text import PairScorer  # the proxy needs no torch

            self.scorer = PairScorer(_BLEURT_MODEL if name == BLEURT else name, frozen=True)
            self.scorer.auto_options = {}  # or a model without a scoring head would be given a random one
            config = self.scorer.loaded().config
            require(
                config.num_labels == 1,
                f"{name} cannot judge, since it does not give one score for a pair of texts. Use proxy or bleurt.",
            )

    def move_to(self, device: Any) -> None:
        """Move the judge's model, if it has one, to a device."""
        if self.scorer:
            self.scorer.to(device)

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """Return whether each (gold, predicted) pair says the same."""
        prepared = [(_prepared(gold), _prepared(predicted)) for gold, predicted in pairs]
        if self.scorer:
            import torch

            with torch.autocast(self.scorer.model.device.type, enabled=False):  # so that precision changes no verdict
                return (self.scorer(prepared) >= _BLEURT_THRESHOLD).tolist()
        return [_words_overlap(gold, predicted) for gold, predicted in prepared]


def _words_overlap(gold: str, predicted: str) -> bool:
    """Return whether the Jaccard similarity of the words reaches the proxy's threshold, in exact arithmetic."""
    gold_words = set(gold.split())
    predicted_words = set(predicted.split())
    shared = len(gold_words & predicted_words)
    return shared > 0 and 100 * shared >= _PROXY_PERCENT * len(gold_words | predicted_words)
