"""Finds the least fixed point of a cycle's rules, as binary decision diagrams.

Plain iteration computes "derivable in at most k steps" for each k, and those diagrams are far larger than the final
one. So the rules with one premise on the cycle, which are all of them in reachability, are solved as linear equations::

    x = constant(x) | (coefficient(x, y) & y) | (coefficient(x, z) & z) | ...

Gaussian elimination replaces each atom in turn by its right-hand side. A term of ``x`` in its own equation adds nothing
to the least solution, and is dropped. Rules with several premises on the cycle count towards the constants, and the
system is solved again until they stop growing.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from oxidd.bdd import BDDFunction

from nsai.logic.boolean import Valuation
from nsai.logic.ground import GroundProgram

_Matrix = dict[int, dict[int, BDDFunction]]


def solve_cycle(
    program: GroundProgram,
    atoms: Sequence[int],
    wanted: Container[int],
    valuation: Valuation[BDDFunction],
    count_step: Callable[[], None],
) -> None:
    """Put the least fixed point of a cycle into ``valuation``.

    Args:
        program: The ground program.
        atoms: The atoms of the cycle. No rule of theirs may negate one of them.
        wanted: The atoms whose values are needed. The others may be left with values that are too low.
        valuation: It has the values of all premises outside of the cycle.
        count_step: Called after each step, so that the caller can stop at a budget.
    """
    values = valuation.values
    values.update(dict.fromkeys(atoms, valuation.true))
    coefficients: _Matrix = {atom: {} for atom in atoms}
    nonlinear_rules = defaultdict(list)
    nonlinear_premises = set()
    for atom in atoms:
        for rule in program.rules[atom]:
            premises = coefficients.keys() & rule.body
            if len(premises) > 1:
                nonlinear_rules[atom].append(rule)
                nonlinear_premises |= premises
            elif premises and atom not in premises:
                _add(coefficients[atom], premises.pop(), valuation.derive([rule]))
        count_step()

    values.update(dict.fromkeys(atoms, valuation.false))
    constants = {atom: valuation.derive(program.rules[atom]) for atom in atoms}
    needed = {atom for atom in atoms if atom in wanted or atom in nonlinear_premises}
    order = _elimination_order(coefficients, needed)
    multipliers = _eliminate(coefficients, order, count_step)

    while True:
        for atom in order:
            for user, multiplier in multipliers[atom].items():
                constants[user] |= multiplier & constants[atom]
            count_step()
        for atom in filter(needed.__contains__, reversed(order)):
            values[atom] = constants[atom]
            for premise, coefficient in coefficients[atom].items():
                values[atom] |= coefficient & values[premise]
            count_step()
        grown = False
        for atom, rules in nonlinear_rules.items():
            earlier = constants[atom]
            constants[atom] |= valuation.derive(rules)
            grown |= constants[atom] != earlier
            count_step()
        if not grown:
            return


def _elimination_order(coefficients: _Matrix, needed: Container[int]) -> list[int]:
    """Go upwards through the diagram's levels, so that each step builds on top of the nodes that are there.

    The needed atoms come last, so that their equations mention no others.
    """
    levels = defaultdict(list)
    for atom, row in coefficients.items():
        for premise, coefficient in row.items():
            if (level := coefficient.node_level()) is not None:
                levels[atom].append(level)
                levels[premise].append(level)
    return sorted(coefficients, key=lambda atom: (atom in needed, bool(levels[atom]), -min(levels[atom], default=0)))


def _eliminate(coefficients: _Matrix, order: Sequence[int], count_step: Callable[[], None]) -> _Matrix:
    """Rewrite the equations in place, so that each mentions only the atoms that come later in ``order``.

    Returns:
        For each atom, the coefficient that it had in each later equation when it was replaced there.
    """
    users: dict[int, set[int]] = {atom: set() for atom in order}
    for atom, row in coefficients.items():
        for premise in row:
            users[premise].add(atom)
    multipliers: _Matrix = {}
    for atom in order:
        multipliers[atom] = {user: coefficients[user].pop(atom) for user in sorted(users[atom])}
        for premise, coefficient in coefficients[atom].items():
            users[premise].remove(atom)
            for user, multiplier in multipliers[atom].items():
                if user != premise:
                    _add(coefficients[user], premise, multiplier & coefficient)
                    users[premise].add(user)
        count_step()
    return multipliers


def _add(row: dict[int, BDDFunction], premise: int, term: BDDFunction) -> None:
    row[premise] = row[premise] | term if premise in row else term
