"""The calls to a learner's neural networks, whose cost is the floor of its own."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn
from transformers import PreTrainedModel

from nsai.fewshot import FuzzyEmbedding
from nsai.proofs.models.set_scorer import SetScorer
from nsai.proofs.models.shortlist import Shortlister


class Call(NamedTuple):
    network: nn.Module
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    learning: bool


def networks_of(model: nn.Module) -> Iterator[nn.Module]:
    kinds = PreTrainedModel, FuzzyEmbedding, SetScorer, Shortlister, nn.Sequential, nn.Linear, nn.BatchNorm1d
    for child in model.children():
        if isinstance(child, kinds):
            yield child
            yield from (part for part in child.children() if isinstance(part, PreTrainedModel))  # T5's encoder
        else:
            yield from networks_of(child)


class Tap:
    """Adds up the time of the outermost network calls and, while ``calls`` is a list, keeps their inputs."""

    def __init__(self, model: nn.Module) -> None:
        self.seconds, self._depth, self.calls = 0.0, 0, None
        self._hooks = [
            hook
            for network in networks_of(model)
            for hook in (
                network.register_forward_pre_hook(self._enter, with_kwargs=True),
                network.register_forward_hook(self._leave),
            )
        ]

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _enter(self, network: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._depth += 1
        if self._depth == 1:
            if self.calls is not None:
                resident = tuple(one.detach() if isinstance(one, Tensor) else one for one in arguments)
                self.calls.append(
                    Call(network, resident, move_data_to_device(keywords, "cpu"), torch.is_grad_enabled())
                )
            self._start = time.perf_counter()

    def _leave(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.perf_counter() - self._start
