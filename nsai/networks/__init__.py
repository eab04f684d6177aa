"""Encoders that any method can take. Each finds its input size from its first batch, as torch's lazy modules do.

- `mlp` has a network for rows of features, and `convolutional` has small ones for images of symbols.
- `conv4` has the four-block encoders of the few-shot literature.
- `pretrained` wraps models of the transformers library, so that a checkpoint can rebuild them with no download.
  `pretrained_text` builds text models on it, and `memo` caches what a frozen one computes.
- `standardize` scales inputs, and `modes` runs a network in evaluation mode for a moment.
"""

from nsai.networks.conv4 import Conv4, MiniImageNetEncoder, OmniglotEncoder
from nsai.networks.convolutional import ConvNet, LeNet
from nsai.networks.mlp import MLP
from nsai.networks.pretrained import PretrainedImageEncoder
from nsai.networks.pretrained_text import PairScorer, PretrainedTextEncoder

__all__ = [
    "MLP",
    "Conv4",
    "ConvNet",
    "LeNet",
    "MiniImageNetEncoder",
    "OmniglotEncoder",
    "PairScorer",
    "PretrainedImageEncoder",
    "PretrainedTextEncoder",
]
