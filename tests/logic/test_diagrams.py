"""Compilation, evaluation and sampling of ground programs, against the enumeration of all worlds."""

import itertools
import pickle
import random

import numpy as np
import pytest
import torch

from nsai.logic.compilation import compile_diagram
from nsai.logic.evaluation import Evaluator
from nsai.logic.ground import GroundProgram, NegativeCycleError
from nsai.logic.grounding import ground
from nsai.logic.program import Program
from nsai.logic.sampling import Sampler
from nsai.logic.syntax import parse_term
from tests.logic.generators import all_worlds, normalised, random_ground_program

DIGIT = "nn(net, [X], Y, [0,1,2,3,4,5,6,7,8,9]) :: digit(X,Y)."


def case(seed):
    program, strata, roots = random_ground_program(seed)
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(3, len(program.outcomes), generator=generator, dtype=torch.float64, requires_grad=True)
    return program, roots, scores, *all_worlds(program, strata, roots)


@pytest.mark.parametrize("seed", range(40))
def test_probabilities_gradients_and_posteriors_are_those_of_all_worlds(seed):
    program, roots, scores, worlds, truths = case(seed)
    evaluator = Evaluator(compile_diagram(program, roots))
    probabilities = normalised(program, scores)
    weights = probabilities[:, worlds].prod(dim=2)  # [batch, worlds]
    expected = weights @ truths
    signs = torch.tensor([1.0, -2.0, 0.5, -1.0])

    def gradient(results):
        return torch.autograd.grad((results * signs).sum(), scores, retain_graph=True)[0]

    for found in (
        evaluator.from_logs(probabilities.log()).exp(),
        evaluator.from_probabilities(probabilities),
        evaluator.from_probabilities(probabilities, log=True).exp(),
    ):
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(gradient(found), gradient(expected))

    chosen = torch.tensor([3, 0, 1])
    consistent = (weights * truths.T[chosen]).detach()
    one_hot = torch.zeros(len(worlds), scores.shape[1], dtype=torch.float64).scatter_(1, worlds, 1)
    posterior = evaluator.posterior(probabilities.log(), chosen)
    torch.testing.assert_close(posterior.log_probability, consistent.sum(dim=1).log())
    torch.testing.assert_close(posterior.outcomes, (consistent @ one_hot / consistent.sum(1, True)).nan_to_num())
    best = evaluator.most_probable(probabilities.log(), chosen)
    torch.testing.assert_close(best.log_probability, consistent.amax(dim=1).log())
    torch.testing.assert_close(best.outcomes, one_hot[consistent.argmax(dim=1)] * consistent.any(dim=1, keepdim=True))


@pytest.mark.parametrize("seed", range(15))
def test_gradients_are_right_at_probabilities_of_zero_and_one(seed):
    program, roots, scores, worlds, truths = case(seed)
    crisp = (normalised(program, 1e6 * scores) > 0.5).double()
    crisp[0] = torch.where(torch.arange(scores.shape[1]) < len(program.choices[0]), normalised(program, scores), crisp)[
        0
    ]
    shifts = torch.zeros_like(scores, requires_grad=True)
    probabilities = crisp + torch.cat([shifts[:, c] - shifts[:, c].mean(1, True) for c in program.choices], dim=1)
    evaluator = Evaluator(compile_diagram(program, roots))
    expected = probabilities[:, worlds].prod(dim=2) @ truths
    possible = expected.detach() > 0
    for found, wanted in (
        (evaluator.from_probabilities(probabilities), expected),
        (evaluator.from_probabilities(probabilities, log=True)[possible], expected[possible].log()),
    ):
        torch.testing.assert_close(found, wanted)
        gradients = [torch.autograd.grad(results.sum(), shifts, retain_graph=True)[0] for results in (found, wanted)]
        torch.testing.assert_close(*gradients)


def test_ties_give_one_whole_world():
    program = GroundProgram()
    (a, _), (b, _), _ = (program.add_choice(2) for _ in range(3))
    differ = program.add_rule(program.add_rule(program.atom(), [a, ~b]), [~a, b])
    evaluator = Evaluator(compile_diagram(program, [differ]))
    world = evaluator.most_probable(torch.full((1, 6), 0.5).log(), torch.tensor([0])).outcomes.view(3, 2)
    assert world.sum(dim=1).tolist() == [1, 1, 1]
    assert world[0, 0] != world[1, 0]


def test_tiny_probabilities_do_not_underflow():
    program = GroundProgram()
    every = program.add_rule(program.atom(), [program.add_choice(2)[0] for _ in range(300)])
    evaluator = pickle.loads(pickle.dumps(Evaluator(compile_diagram(program, [every]))))
    probabilities = torch.tensor([[0.01, 0.99] * 300], requires_grad=True)
    found = evaluator.from_probabilities(probabilities, log=True)
    found.sum().backward()
    assert found.item() == pytest.approx(300 * np.log(0.01), rel=1e-4)
    assert probabilities.grad[0, ::2].tolist() == pytest.approx([100] * 300, rel=0.02)


def test_evaluation_stays_on_the_device_of_its_input():
    program, roots, scores, _, _ = case(1)
    evaluator = Evaluator(compile_diagram(program, roots))
    inputs = torch.empty_like(scores, device="meta", dtype=torch.bfloat16, requires_grad=True)
    (evaluator.from_logs(inputs) + evaluator.from_probabilities(inputs, log=True)).sum().backward()
    assert inputs.grad.is_meta
    assert evaluator.most_probable(inputs, torch.zeros(3, dtype=torch.long, device="meta")).outcomes.is_meta


@pytest.mark.parametrize("seed", range(15))
def test_samples_agree_with_all_worlds_and_ignore_the_other_rows(seed):
    program, (given, *roots), scores, worlds, truths = case(seed)
    probabilities = normalised(program, scores).detach()
    joint = (probabilities[:, worlds].prod(dim=2) * truths[:, 0]) @ truths
    sampler = Sampler(program, roots, [given], samples=5003)
    estimate = sampler.estimate(probabilities.numpy())
    errors = np.abs(estimate.probabilities - (joint[:, 1:] / joint[:, :1]).numpy())
    assert (errors < 4.5 * estimate.standard_errors)[estimate.accepted > 0].all()
    assert estimate.accepted / 5003 == pytest.approx(joint[:, 0].numpy(), abs=0.03)
    np.testing.assert_array_equal(sampler.estimate(probabilities[2:].numpy()).probabilities, estimate.probabilities[2:])


def test_standard_errors_are_the_spread_over_seeds():
    program = GroundProgram()
    both = program.add_rule(program.atom(), [program.add_choice(2)[0], program.add_choice(3)[1]])
    probabilities = np.array([[0.6, 0.4, 0.2, 0.5, 0.3]])
    estimates = [Sampler(program, [both], samples=400, seed=seed).estimate(probabilities) for seed in range(200)]
    values = [estimate.probabilities.item() for estimate in estimates]
    assert np.mean(values) == pytest.approx(0.3, abs=0.005)
    assert np.std(values) == pytest.approx(estimates[0].standard_errors.item(), rel=0.2)


def test_a_cycle_through_a_negation_is_refused():
    program = GroundProgram()
    program.add_rule(program.atom("a"), [~program.atom("b")])
    program.add_rule(program.atom("b"), [program.atom("a")])
    with pytest.raises(NegativeCycleError, match="a depends on its own negation"):
        compile_diagram(program, [program.atom("b")])


def compiled(text, goal, inputs=(), **budget):
    grounding = ground(Program(text).extended(inputs=inputs), [parse_term(goal)])
    return compile_diagram(grounding.program, list(grounding.answers[0].values()), **budget)


def test_a_sum_with_carries_grows_linearly_with_its_digits():
    text = f"""{DIGIT}
        carry(0, 0).
        carry(I, C) :- column(I, S), C is S // 10.
        column(I, S) :- I > 0, J is I - 1, carry(J, C), digit(a(I), A), digit(b(I), B), S is A + B + C.
        right(I) :- column(I, S), D is S mod 10, label(I, D).
        all_right :- forall(between(1, 4, I), right(I))."""
    labels = [[parse_term(f"label({position},{digit})") for digit in range(10)] for position in range(1, 5)]
    assert compiled(text, "all_right", labels).node_count < 4 * 35


def test_a_grid_is_swept_whatever_its_names_and_its_order():
    rng = random.Random(0)
    names = dict(zip(itertools.product(range(5), repeat=2), rng.sample(range(25), 25), strict=True))
    edges = [(names[r, c], names[end]) for r, c in names for end in [(r + 1, c), (r, c + 1)] if end in names]
    text = " ".join(f"0.5::edge{edge}." for edge in sorted(edges))
    text += " path(X,X). path(X,Y) :- (edge(X,Z); edge(Z,X)), path(Z,Y)."
    goal = f"path({names[0, 0]},{names[4, 4]})"
    assert compiled(text, goal).node_count < 2000
    assert compiled(text, goal, max_nodes=1000) is None


def test_sudoku_has_288_solutions():
    text = """nn(net, [R,C], V, [1,2,3,4]) :: cell(R,C,V).
        place(R,C) :- between(0,3,R), between(0,3,C).
        clash :- place(R,C), place(S,D), (R,C) @< (S,D), (R = S; C = D; R//2 =:= S//2, C//2 =:= D//2),
            cell(R,C,V), cell(S,D,V)."""
    diagram = compiled(text, "\\+clash")
    assert diagram.node_count <= 503
    uniform = torch.full((1, 64), 0.25, dtype=torch.float64)
    assert Evaluator(diagram).from_probabilities(uniform).item() * 4**16 == pytest.approx(288)
