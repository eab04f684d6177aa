"""Answers the queries that a program asks, given its evidence, with no training."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsai.errors import UserError, require
from nsai.logic.choices import Choice, Learned, written_value
from nsai.logic.compilation import MAX_NODES, compile_diagram
from nsai.logic.diagram import Diagram
from nsai.logic.ground import GroundProgram, NegativeCycleError
from nsai.logic.grounding import MAX_ATOMS, Grounding, ground
from nsai.logic.program import Clause, Program, Question, is_helper, without_negation
from nsai.logic.sampling import SAMPLES, Sampler
from nsai.logic.terms import Struct, Term, instance, unify, written

_TRUTH_VALUES: dict[Term, bool] = {Struct("true"): True, Struct("false"): False}


class Answers(NamedTuple):
    """The probability of each query, by its text. ``standard_errors`` is ``None`` if they are exact."""

    probabilities: dict[str, float]
    standard_errors: dict[str, float] | None = None


class GroundQuestions(NamedTuple):
    """A grounding, with the literal of each instance of its queries, and the literals that its evidence makes true."""

    grounding: Grounding
    queries: dict[Term, int]
    evidence: list[int]


def answer_queries(
    program: Program, max_atoms: int = MAX_ATOMS, max_nodes: int = MAX_NODES, samples: int = SAMPLES, seed: int = 0
) -> Answers:
    """Give the probability of each instance of each query, given the evidence.

    Args:
        program: The program.
        max_atoms: The budget of grounding. Past it, the program is refused.
        max_nodes: The budget of compilation. Past it, the answers are estimated by sampling.
        samples: How many worlds to sample then.
        seed: The seed of those samples.
    """
    grounding, answers, evidence = ground_questions(program, program.questions, max_atoms)
    ground_program = grounding.program
    queries = {written(answer): literal for answer, literal in answers.items()}
    probabilities = np.array([[p for choice in grounding.choices for p in _written_probabilities(choice)]])
    observed = ground_program.add_rule(ground_program.atom(), evidence)
    joint = [ground_program.add_rule(ground_program.atom(), [query, observed]) for query in queries.values()]
    diagram = compile_diagram(ground_program, [*joint, observed], max_nodes)

    if diagram is not None:
        *log_joint, log_evidence = _log_probabilities(diagram, probabilities)
        require(log_evidence > -math.inf, f"{program.file}: the evidence is impossible, so nothing follows from it.")
        return Answers(_named(queries, [min(math.exp(value - log_evidence), 1) for value in log_joint]))

    estimate = Sampler(ground_program, list(queries.values()), evidence, samples, seed).estimate(probabilities)
    if not estimate.accepted[0]:
        raise UserError(
            f"{program.file}: the program does not compile within {max_nodes:,} nodes, and the evidence holds in none "
            f"of {samples:,} sampled worlds. Raise max_nodes or samples."
        )
    return Answers(_named(queries, estimate.probabilities[0]), _named(queries, estimate.standard_errors[0]))


def ground_questions(program: Program, questions: Sequence[Question], max_atoms: int = MAX_ATOMS) -> GroundQuestions:
    """Ground a program for some queries and evidence, and refuse it if they depend on a cycle through a negation."""
    instances = list(_instances(program, questions, max_atoms))
    goals = [without_negation(question.head.args[0]) for question in instances]
    grounding = ground(program, [goal for goal, _ in goals], max_atoms, [question.place for question in instances])
    queries: dict[Term, int] = {}
    evidence: list[int] = []
    for question, (goal, negated), answers in zip(instances, goals, grounding.answers, strict=True):
        # A goal with no instances stands for itself, with an atom that is never true.
        for answer, atom in answers.items() or [(goal, grounding.program.atom())]:
            literal = ~atom if negated else atom
            if question.head.name == "query":
                queries[Struct("\\+", (answer,)) if negated else answer] = literal
            else:
                evidence.append(literal if _observed(question) else ~literal)
    try:
        grounding.program.components([*queries.values(), *evidence])
    except NegativeCycleError as error:
        raise _placed(error, grounding.program) from None
    return GroundQuestions(grounding, queries, evidence)


def _instances(program: Program, questions: Sequence[Question], max_atoms: int) -> Iterator[Question]:
    """Yield the questions, with those that have a body once for each of its solutions."""
    conditions = [question.condition for question in questions if question.condition]
    solutions = iter(ground(program, conditions, max_atoms).answers if conditions else [])
    for head, condition, place in questions:
        if condition is None:
            yield Question(head, None, place)
        else:
            for solution in next(solutions):
                yield Question(instance(head, unify(condition, solution) or {}), None, place)


def _observed(evidence: Question) -> bool:
    _, value = (*evidence.head.args, Struct("true"))[:2]
    if value not in _TRUTH_VALUES:
        raise evidence.place.error(f"evidence is `true` or `false`, not `{written(value)}`.")
    return _TRUTH_VALUES[value]


def _written_probabilities(choice: Choice) -> list[float]:
    values = []
    for head, probability in zip(choice.heads, choice.probabilities, strict=False):
        value = written_value(probability)
        if value is None:
            remedy = "Give it a start, as in `t(0.5)`," if isinstance(probability, Learned) else "Write it as a number,"
            raise choice.annotation.place.error(
                f"the probability of `{head}` is not known yet. {remedy} or train the program."
            )
        values.append(value)
    if choice.probabilities[-1] is None:
        values.append(max(1 - math.fsum(values), 0))
    total = math.fsum(values)  # it may be a little over 1
    return [value / total for value in values]


def _log_probabilities(diagram: Diagram, probabilities: np.ndarray) -> list[float]:
    import torch  # only now, so that a mistake in the program is reported at once

    from nsai.logic.evaluation import Evaluator

    return Evaluator(diagram).from_probabilities(torch.from_numpy(probabilities), log=True)[0].tolist()


def _placed(error: NegativeCycleError, program: GroundProgram) -> UserError:
    head, clause = program.names[error.head], error.rule.source
    assert isinstance(head, Struct)
    assert isinstance(clause, Clause)
    subject = "this clause" if is_helper(head) else f"`{head}`"
    return clause.place.error(f"{subject} depends on its own negation, so it has no probability. Break the cycle.")


def _named(queries: dict[str, int], values: Sequence[float] | np.ndarray) -> dict[str, float]:
    """Pair the values with the queries, without the last digits, which are rounding errors."""
    return {name: float(f"{value:.12g}") for name, value in zip(queries, values, strict=True)}
