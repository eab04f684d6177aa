"""Encoders that any method can take. Each finds its input size from its first batch."""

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
