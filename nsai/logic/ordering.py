"""Proposes orders of the choices, from the top of a decision diagram to its bottom.

A diagram is small if, at each point of the order, little about the earlier choices matters to the later ones. No one
heuristic finds such an order for every program, so `nsai.logic.compilation` tries several and keeps the best:

- Depth-first search keeps the choices of each subgoal together, which suits trees, chains and sums with carries.
- Breadth-first search (as in Cuthill-McKee) sweeps across the program, which suits grids and other networks.
- The order in which the choices were added carries whatever the author's names or layout say.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nsai.logic.ground import Component, GroundProgram, atom_of

_WIDE = 4  # a conclusion with more premises than this only collects them, and says nothing about which are related


def candidate_orders(program: GroundProgram, components: Sequence[Component], roots: Sequence[int]) -> list[list[int]]:
    """List distinct orders of the choices that some literals depend on, the most promising first.

    Args:
        program: The ground program.
        components: Its components for these roots.
        roots: The literals to compile.
    """
    heights = _heights(program, components)
    starts = [atom for atom in map(atom_of, roots) if atom in heights]
    deep = _depth_first(program, heights, starts)
    wide = _breadth_first(program, heights, deep)
    orders = [deep, wide, sorted(deep), deep[::-1], wide[::-1], sorted(deep, reverse=True)]
    return list(map(list, dict.fromkeys(map(tuple, orders))))


def _heights(program: GroundProgram, components: Sequence[Component]) -> dict[int, int]:
    """Give each atom that depends on a choice the length of its longest chain of rules down to one."""
    heights: dict[int, int] = {}
    for atoms, _ in components:
        below = [heights[other] for atom in atoms for other in program.dependencies(atom) if other in heights]
        if below or atoms[0] in program.outcomes:
            heights.update(dict.fromkeys(atoms, max(below, default=0) + len(atoms)))
    return heights


def _depth_first(program: GroundProgram, heights: dict[int, int], starts: Sequence[int]) -> list[int]:
    """Visit the deepest root first, and each atom's shallowest premise first.

    The last link of a chain then comes on top, so that the diagram of each link contains that of the one before.
    """
    order: dict[int, None] = {}
    visited = set()
    stack = sorted(starts, key=lambda atom: -heights[atom])[::-1]
    while stack:
        atom = stack.pop()
        if atom in program.outcomes:
            order[program.outcomes[atom][0]] = None
        elif atom not in visited:
            visited.add(atom)
            premises = [other for other in program.dependencies(atom) if other in heights]
            stack.extend(sorted(premises, key=heights.__getitem__)[::-1])
    return list(order)


def _breadth_first(program: GroundProgram, heights: dict[int, int], choices: Sequence[int]) -> list[int]:
    """Sweep each connected part of the program, from a vertex that is as far as possible from the others."""
    groups = list(_related_groups(program, heights))
    memberships = defaultdict(list)
    for number, group in enumerate(groups):
        for vertex in group:
            memberships[vertex].append(number)

    def sweep(start: int) -> list[int]:
        queue, reached, expanded = [start], {start}, set()
        for vertex in queue:
            for number in memberships[vertex]:
                if number not in expanded:
                    expanded.add(number)
                    queue.extend(other for other in groups[number] if other not in reached)
                    reached.update(groups[number])
        return queue

    order: dict[int, None] = {}
    for choice in choices:
        if choice not in order:
            far_end = sweep(sweep(~choice)[-1])[-1]
            order.update((~vertex, None) for vertex in sweep(far_end) if vertex < 0)
    return list(order)


def _related_groups(program: GroundProgram, heights: dict[int, int]) -> Iterator[list[int]]:
    """Yield the vertices that each rule relates. A vertex is an atom, or ``~c`` for choice c.

    An atom that only restates one other is merged with it. The conclusions at the very top are left out, since an atom
    such as ``valid``, which collects every constraint, would make neighbours of all choices.
    """
    premises = {atom: [other for other in program.dependencies(atom) if other in heights] for atom in heights}
    users = Counter(other for others in premises.values() for other in others)
    topmost = [atom for atom in heights if not users[atom]]
    for atom in topmost:  # the list grows meanwhile
        if len(premises[atom]) <= _WIDE:
            topmost.extend(other for other in premises[atom] if users[other] == 1 and len(premises[other]) > _WIDE)
    left_out = set(topmost)

    vertices: dict[int, int] = {}
    for atom, others in premises.items():
        if atom in program.outcomes:
            vertices[atom] = ~program.outcomes[atom][0]
        else:
            vertices[atom] = vertices.get(others[0], atom) if len(others) == 1 else atom
    for atom in heights:
        for rule in program.rules[atom]:
            members = [
                other for other in (atom, *map(atom_of, rule.body)) if other in heights and other not in left_out
            ]
            if atom not in left_out or len(members) <= _WIDE or len(program.rules[atom]) > 1:
                yield list(dict.fromkeys(vertices[member] for member in members))
