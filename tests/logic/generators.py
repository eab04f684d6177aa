"""Random programs, and their meaning by brute force."""

import itertools
import random

import torch

from nsai.logic.ground import GroundProgram


def random_ground_program(seed):
    """Make strata of atoms, with cycles inside each and negation of earlier ones. Return it with its strata."""
    rng = random.Random(seed)
    program = GroundProgram()
    earlier = [atom for _ in range(rng.randint(2, 5)) for atom in program.add_choice(rng.choice([1, 2, 2, 2, 3, 5]))]
    strata = []
    for _ in range(rng.randint(1, 3)):
        stratum = [program.atom() for _ in range(rng.randint(1, 5))]
        for head in rng.choices(stratum, k=rng.randint(1, 10)):
            body = [rng.choice([atom, ~atom]) for atom in rng.choices(earlier, k=rng.choice([0, 1, 1, 1, 2, 2]))]
            body += rng.choices(stratum, k=rng.choice([0, 1, 1, 2]) if body else 1)
            program.add_rule(head, body, at_least=rng.randint(1, 3) if rng.random() < 0.25 else None)
        earlier += stratum
        strata.append(stratum)
    roots = [rng.choice([atom, atom, ~atom]) for atom in rng.choices(sum(strata, earlier[:1]), k=4)]
    return program, strata, roots


def all_worlds(program, strata, roots):
    """Return each world's ``[worlds, choices]`` columns, and the ``[worlds, roots]`` truth of the roots there."""
    worlds = list(itertools.product(*program.choices))
    truths = []
    for world in worlds:
        true = {atom for atom, (_, column) in program.outcomes.items() if column in world}

        def holds(literal, true=true):
            return literal in true if literal >= 0 else ~literal not in true

        for stratum in strata:
            for _, atom in itertools.product(stratum, repeat=2):
                if any(sum(map(holds, rule.body)) >= rule.needed for rule in program.rules[atom]):
                    true.add(atom)
        truths.append(list(map(holds, roots)))
    return torch.tensor(worlds), torch.tensor(truths, dtype=torch.float64)


def normalised(program, scores):
    """Take a softmax over each choice."""
    return torch.cat([scores[:, columns].softmax(dim=1) for columns in program.choices], dim=1)


def random_program(seed):
    """Write a range-restricted, stratified program that uses most of the language."""
    rng = random.Random(seed)
    constants = ["0", "1", "2"]

    def chance():
        return round(rng.uniform(0.05, 0.45), 2)

    def atom(predicate, arguments):
        name, arity = predicate
        return f"{name}({','.join(rng.choices(arguments, k=arity))})" if arity else name

    lower = [("e", 2), ("f", 1), ("g", 0), ("d", 1)]
    lines = [f"d({constant})." for constant in rng.sample(constants, 2)]
    lines += [f"{chance()}::{atom(predicate, constants)}." for predicate in [*lower[:3], *[("e", 2)] * 3]]
    lines.append(f"{chance()}::{atom(('f', 1), constants)}; 1/2::{atom(('e', 2), constants)}.")
    for level in range(3):
        own = [(f"p{level}", rng.randint(0, 2)), (f"q{level}", 1)]
        for number, head in enumerate([*own, *rng.choices(own, k=2)]):
            # The first rule of a predicate is not recursive, so that each has a base.
            body = [atom(rng.choice(lower + own * 2 * (number > 1)), ["X", "Y", "X", "Y", "Z", "1"]) for _ in range(2)]
            known = [name for name in "XYZ" if name in "".join(body)] or ["1"]
            left, right = rng.choices(known, k=2)
            extras = [
                f"\\+ {atom(rng.choice(lower), known)}",
                f"not {atom(rng.choice(lower), [*known, '_'])}",
                f"\\+ ({atom(rng.choice(lower), known)}, {atom(rng.choice(lower), known)})",
                f"({atom(rng.choice(lower), known)} ; {atom(rng.choice(lower), known)})",
                f"{left} {rng.choice(['<', '=<', '=:=', '=', NOT_EQUAL, '>='])} {right}",
                f"W is ({left} - 2 * {right}) mod 3",
                f"between({left}, 2, W)",
            ]
            body += rng.sample(extras, rng.randint(0, 1))
            known += ["W"] * ("W" in body[-1])
            plain, other = atom(head, known), atom(head, known)
            heads = [plain] * 3 + [f"{chance()}::{plain}", f"{chance()}::{plain}; {chance()}::{other}"]
            heads.append(f"P::{plain}")
            chosen = rng.choice(heads)
            body += [f"P is 1 / ({left} + 2)"] * chosen.startswith("P")
            lines.append(f"{chosen} {rng.choice([':-', '<-'])} {', '.join(body)}.")
        lower += own
        lines += [f"query({atom(own[0], ['_'])}).", f"query(\\+ {atom(own[1], constants)})."]
    if rng.random() < 0.3:
        lines.append(f"{chance()}::\\+f(X) :- d(X), g.")
    lines.append(f"query({atom(own[1], ['X'])}) :- d(X).")
    if rng.random() < 0.5:
        lines.append(
            f"evidence({atom(rng.choice(lower[:3] + lower[4:]), constants)}, {rng.choice(['true', 'false'])})."
        )
    return "\n".join(lines)


NOT_EQUAL = "\\="
