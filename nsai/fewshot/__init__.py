"""Few-shot learning in plain torch: episodes, the fuzzy layer, prototypes and their scoring."""

from nsai.fewshot.corruption import Corruption
from nsai.fewshot.embedding import FuzzyEmbedding
from nsai.fewshot.episodes import Episode, EpisodeSampler, EpisodeShape, Trials
from nsai.fewshot.fuzzy import FuzzyRules
from nsai.fewshot.gallery import Explanation
from nsai.fewshot.images import ImageBatch, ImageSet, Queries
from nsai.fewshot.network import PrototypeNetwork
from nsai.fewshot.outputs import EpisodeOutput, Evaluation, Representation
from nsai.fewshot.prototypes import prototype_distances
from nsai.fewshot.spec import FewShotSpec

__all__ = [
    "Corruption",
    "Episode",
    "EpisodeOutput",
    "EpisodeSampler",
    "EpisodeShape",
    "Evaluation",
    "Explanation",
    "FewShotSpec",
    "FuzzyEmbedding",
    "FuzzyRules",
    "ImageBatch",
    "ImageSet",
    "PrototypeNetwork",
    "Queries",
    "Representation",
    "Trials",
    "prototype_distances",
]
