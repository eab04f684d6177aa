"""The trainable side of a program: a network for each neural predicate, and the learnable probabilities."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict, cast

import numpy as np
import torch
from torch import Tensor, nn

from nsai.errors import UserError, require, suggestion
from nsai.logic.learning.examples import Batch
from nsai.logic.learning.knowledge import Knowledge
from nsai.logic.learning.learnable import ParameterKey
from nsai.logic.learning.networks import NeuralPredicate
from nsai.logic.learning.solvers import NO_ANSWER
from nsai.logic.learning.spec import ProgramSpec, missing_input
from nsai.logic.learning.structure import Structure
from nsai.networks.standardize import as_float
from nsai.transfer import to_device

log = logging.getLogger(__name__)


def module_name(network: str) -> str:
    """Return a network's key in `ProgramModel.predicates`. torch would refuse a name such as ``type`` by itself."""
    return f"{network.replace('.', '_')}_network"


class Group(NamedTuple):
    """The examples of a batch that share a structure, and what the model makes of them.

    Attributes:
        structure: The structure.
        rows: Their positions in the batch.
        log_outcomes: ``[rows, outcomes]``, the log-probabilities of the ground program's outcomes.
        table: ``[rows, 1 + 2 * answers]``. See `nsai.logic.learning.solvers`.
        log_likelihoods: ``[rows]``, that of each example's result. It is ``-inf`` if that is unknown or impossible.
    """

    structure: Structure
    rows: list[int]
    log_outcomes: Tensor
    table: Tensor
    log_likelihoods: Tensor

    def detached(self) -> "Group":
        """Return the group without its gradients."""
        return Group(self.structure, self.rows, *(tensor.detach() for tensor in self[2:]))


class TrainingOutput(TypedDict):
    """What a training step gives to callbacks."""

    loss: Tensor
    groups: list[Group]  # with their tensors detached


class ProgramModel(nn.Module):
    """Gives the probabilities of the answers to each example's query, with gradients.

    Args:
        knowledge: The program.
        spec: The description of the training examples.
        networks: Modules for any of the networks that the program names.
        min_probability: In evaluation mode, learnable heads whose probability is below this are dropped.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        spec: ProgramSpec,
        networks: Mapping[str, nn.Module] | None = None,
        min_probability: float = 0.0,
    ) -> None:
        super().__init__()
        networks = networks or {}
        for name in networks.keys() - knowledge.networks.keys():
            require(False, f"The program has no network {name!r}.{suggestion(name, knowledge.networks)}")
        self.knowledge, self.min_probability, self._supplied = knowledge, min_probability, spec.supplied
        self.predicates = nn.ModuleDict()
        for name, shape in sorted(spec.input_shapes.items()):
            count = None if (values := knowledge.networks[name]) is None else len(values)
            predicate = NeuralPredicate(networks.get(name), shape, count, spec.statistics.get(name))
            self.predicates[module_name(name)] = predicate

        self._rows = {ParameterKey(statement, values): row for row, (statement, values, _) in enumerate(spec.learned)}
        starts = torch.tensor([starts for *_, starts in spec.learned]).view(-1, knowledge.learnables.width)
        self._unused = starts == 0
        self.logits = nn.Parameter(starts.log().masked_fill(self._unused, 0), requires_grad=bool(spec.learned))
        self._noticed: set[ParameterKey] = set()
        self._pruned: tuple[list[list[bool]], Knowledge] | None = None

    def log_shares(self) -> Tensor:
        """Return the ``[keys, width]`` distributions of the learnable statements. See `Learnables`."""
        return self.logits.masked_fill(to_device(self._unused, self.logits.device), -torch.inf).log_softmax(dim=1)

    def expected_rules(self) -> Tensor:
        """Return the sum of the learnable heads' shares, which is how many of them are expected to hold."""
        return self.log_shares()[:, :-1].exp().sum()

    def learned_probabilities(self) -> Iterator[tuple[str, int | None, float]]:
        """Yield each learnable head, its line, and its share of what its statement's written probabilities leave."""
        learnables = self.knowledge.learnables
        for key, shares in zip(self._rows, self.log_shares().exp().tolist(), strict=True):
            for outcome, head in learnables.heads_of(key):
                yield str(head), learnables.statements[key.statement].place.line, shares[outcome]

    def forward(self, batch: Batch) -> list[Group]:
        """Run each network once on all of its inputs, and then each structure's solver once on all of its examples."""
        log_shares = self.log_shares()
        knowledge = self._knowledge_in_use(log_shares)
        rows_of: dict[Structure, list[int]] = defaultdict(list)
        for row, example in enumerate(batch.examples):
            rows_of[knowledge.structure(example, self._supplied)].append(row)
        neural: dict[Structure, dict[str, Tensor]] = defaultdict(dict)
        for name in dict.fromkeys(name for structure in rows_of for name in structure.calls):
            users = {structure: rows for structure, rows in rows_of.items() if name in structure.calls}
            outputs = self._read(name, batch, users).split([len(s.calls[name]) * len(r) for s, r in users.items()])
            for (structure, rows), part in zip(users.items(), outputs, strict=True):
                neural[structure][name] = part.unflatten(0, (len(rows), -1))
        return [self._solve(s, batch, rows, log_shares, neural[s]) for s, rows in rows_of.items()]

    def _knowledge_in_use(self, log_shares: Tensor) -> Knowledge:
        if self.training or not self.min_probability:
            return self.knowledge
        is_kept = (log_shares[:, :-1].exp() >= self.min_probability).tolist()
        if self._pruned is None or self._pruned[0] != is_kept:
            self._pruned = is_kept, self.knowledge.pruned(dict(zip(self._rows, is_kept, strict=True)))
        return self._pruned[1]

    def _read(self, name: str, batch: Batch, users: Mapping[Structure, Sequence[int]]) -> Tensor:
        """Apply a network to its inputs, in the order of the structures, their examples and their calls."""
        calls = [(row, call) for structure, rows in users.items() for row in rows for call in structure.calls[name]]
        if module_name(name) not in self.predicates:
            cause = f"the program needs the network {name}, which no training example used."
            raise batch.examples[calls[0][0]].place.error(cause)
        predicate = cast(NeuralPredicate, self.predicates[module_name(name)])
        # Calls whose arguments lie in the same stacks are gathered together. Mostly, that is all of them.
        members: dict[tuple[int, ...], list[tuple[int, ...]]] = defaultdict(list)
        for number, (row, call) in enumerate(calls):
            try:
                stacks, places = zip(*map(batch.positions[row].__getitem__, call), strict=True)
            except KeyError as error:
                raise missing_input(batch.examples[row], name, error.args[0]) from None
            members[stacks].append((number, *places))
        inputs, order = [], []
        for stacks, entries in members.items():
            numbers, *positions = to_device(torch.tensor(entries), self.logits.device).unbind(1)
            parts = [as_float(batch.stacks[s].index_select(0, p)) for s, p in zip(stacks, positions, strict=True)]
            shapes = [list(part.shape[1:]) for part in parts]
            if any(s[1:] != [*predicate.shape[1:]] for s in shapes) or sum(s[0] for s in shapes) != predicate.shape[0]:
                cause = f"the network {name} gets the shapes {shapes}, and was trained on {list(predicate.shape)}."
                raise batch.examples[calls[entries[0][0]][0]].place.error(cause)
            inputs.append(torch.cat(parts, dim=1))
            order.append(numbers)
        if len(inputs) == 1:
            return predicate(inputs[0])
        return predicate(torch.cat(inputs)).index_select(0, torch.cat(order).argsort())

    def _solve(
        self, structure: Structure, batch: Batch, rows: list[int], log_shares: Tensor, neural: Mapping[str, Tensor]
    ) -> Group:
        examples = [batch.examples[row] for row in rows]
        columns = [structure.column_of(example.result) for example in examples]
        wanted = [NO_ANSWER if column is None else column for column in columns]
        # Without inputs of their own, the examples of a structure all have one table.
        is_shared = not (structure.calls or structure.chances or structure.solver.method == "sampled")
        chances = [[example.chances[fact] for fact in structure.chances] for example in examples[: is_shared or None]]
        holds = np.array(chances)  # [rows, chances], in double precision, so that 1 - p keeps its digits
        both = torch.from_numpy(np.stack([holds, 1 - holds], axis=2).astype(np.float32))
        log_chances = to_device(both.log(), log_shares.device)

        log_outcomes = structure.log_outcomes(log_chances, self._shares_of(structure, log_shares), neural)
        table = structure.solver.table(log_outcomes, wanted if self.training else ()).expand(len(rows), -1)
        targets = to_device(torch.tensor([wanted, [column is None for column in columns]]), table.device)
        log_likelihoods = table.gather(1, targets[0, :, None])[:, 0].masked_fill(targets[1] == 1, -torch.inf)
        return Group(structure, rows, log_outcomes.expand(len(rows), -1), table, log_likelihoods)

    def _shares_of(self, structure: Structure, log_shares: Tensor) -> Tensor:
        """Return the rows of a structure's keys. Those that training never met are constants."""
        unmet = [key for key in structure.learned if key not in self._rows]
        if unmet and self.training:
            _, head = next(self.knowledge.learnables.heads_of(unmet[0]))
            raise UserError(
                f"`{head}` is to be learned, and the items that were sampled to build the model do not use it. "
                "Give the examples as a file, which is read whole."
            )
        for key in set(unmet) - self._noticed:
            self._noticed.add(key)
            _, head = next(self.knowledge.learnables.heads_of(key))
            log.warning(f"Training never met `{head}`, so it has its written start or else 0. Check its spelling.")
        if unmet:
            shares = [self.knowledge.learnables.unmet_shares(key, structure.learned[key]) for key in unmet]
            log_shares = torch.cat([log_shares, log_shares.new_tensor(shares).log()])
        further = {key: row for row, key in enumerate(unmet, start=len(self._rows))}
        rows = [further[key] if key in further else self._rows[key] for key in structure.learned]
        return log_shares.index_select(0, to_device(torch.tensor(rows, dtype=torch.long), log_shares.device))


def negative_log_likelihood(groups: Sequence[Group]) -> Tensor:
    """Return the mean of −log P(the stated answer holds, no other does, and the evidence holds).

    Where answers exclude each other, as sums do, that is the usual −log P(answer). Where they need not, it also makes
    the wrong ones improbable. An example whose result is unknown or impossible adds 0.
    """
    log_likelihoods = torch.cat([group.log_likelihoods for group in groups])
    return -log_likelihoods.masked_fill(log_likelihoods == -torch.inf, 0).mean()
