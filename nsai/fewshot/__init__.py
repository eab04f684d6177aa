"""Few-shot learning in plain torch: episodes, the fuzzy layer, prototypes and their scoring."""

from nsai.fewshot.corruption import Corruption
from nsai.fewshot.embedding import FuzzyEmbedding
from nsai.fewshot.episodes import Episode, EpisodeSampler, EpisodeShape, Trials
from nsai.fewshot.fuzzy import FuzzyRules
from nsai.fewshot.gallery import Explanation
from nsai.fewshot.images import ImageBatch, ImageSet, Queries
from nsai.fewshot.outputs import EpisodeOutput, Evaluation, Representation
from nsai.fewshot.prototypes import prototype_distances

__all__ = [
    "Corruption",
    "Episode",
    "EpisodeOutput",
    "EpisodeSampler",
    "EpisodeShape",
    "Evaluation",
    "Explanation",
    "FuzzyEmbedding",
    "FuzzyRules",
    "ImageBatch",
    "ImageSet",
    "Queries",
    "Representation",
    "Trials",
    "prototype_distances",
]
