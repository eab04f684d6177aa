"""Draws a rule base as a layered graph, with inputs on the left and conclusions on the right."""

import statistics
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from nsai.rules.language.rulebase import RuleBase

# A picture of more cannot be read, and takes minutes to draw.
MAX_FACTS = 300
MAX_PREMISES = 5_000

_LEGEND = "● a rule, sized by its weight     ■ a hard rule     dashed: not     thin: a weak premise"


class _Layout(NamedTuple):
    columns: list[list[int]]  # the input facts, and then the facts of each stratum
    height: int  # the length of the longest column
    places: dict[int, tuple[int, float]]  # each fact's x, which is its column, and its y


class _Line(NamedTuple):
    ends: list[tuple[float, float]]
    colour: str
    style: str
    width: float


def fits_a_picture(base: RuleBase) -> bool:
    """Say whether the rules are within `MAX_FACTS` and, all together, `MAX_PREMISES`."""
    return len(base.facts) <= MAX_FACTS and sum(map(len, base.premises)) <= MAX_PREMISES


def draw_rules(base: RuleBase) -> Figure:
    """Draw each fact as a box, and each rule as a marker with lines from its premises and to its conclusion."""
    layout = _lay_out(base)
    width, height = len(layout.columns), layout.height
    figure = Figure(figsize=(min(1.5 + 2.4 * width, 200), 0.8 + 0.3 * height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.8, width - 0.4), ylim=(height + 0.9, -0.3))
    axes.set_axis_off()
    axes.text(-0.7, height + 0.6, _LEGEND, size=7, color="dimgrey")
    rule_places = _place_rules(base, layout)
    _draw_lines(axes, base, layout, rule_places)
    _draw_rule_markers(axes, base, rule_places)
    _draw_facts(axes, base, layout)
    return figure


def _lay_out(base: RuleBase) -> _Layout:
    """Order each column by the mean height of its facts' premises (the barycentre heuristic), for fewer crossings."""
    premises = [need for stratum in base.strata for fact in stratum.facts for need in base.needs(fact)]
    by_first_use = dict.fromkeys([*premises, *range(len(base.facts))])
    inputs = [fact for fact in by_first_use if fact not in base.supports]
    columns = [inputs, *(stratum.facts for stratum in base.strata)]
    height = max(map(len, columns))
    places: dict[int, tuple[int, float]] = {}

    def barycentre(fact: int) -> float:
        heights = [places[need][1] if need in places else height / 2 for need in base.needs(fact)]
        return statistics.fmean(heights) if heights else 0

    for x, column in enumerate(columns):
        for rank, fact in enumerate(sorted(column, key=barycentre)):
            places[fact] = (x, (rank + 0.5) * height / len(column))
    return _Layout(columns, height, places)


def _place_rules(base: RuleBase, layout: _Layout) -> dict[int, tuple[float, float]]:
    """Stack each fact's rules just to its left, within the height that the fact has to itself."""
    places = {}
    for fact, rules in base.supports.items():
        x, y = layout.places[fact]
        for rank, rule in enumerate(rules):
            spacing = min(0.8, 0.8 * layout.height / len(layout.columns[x]) / len(rules))
            places[rule] = (x - 0.45, y + (rank - (len(rules) - 1) / 2) * spacing)
    return places


def _draw_lines(axes: Axes, base: RuleBase, layout: _Layout, rule_places: dict[int, tuple[float, float]]) -> None:
    lines = []
    for number, place in rule_places.items():
        rule = base.rules[number]
        for (fact, negated), strength in zip(base.premises[number], rule.premise_strengths, strict=True):
            colour, style = ("crimson", "--") if negated else ("grey", "-")
            lines.append(_Line([layout.places[fact], place], colour, style, width=0.2 + strength))
        conclusion = layout.places[base.index[rule.conclusion]]
        lines.append(_Line([place, conclusion], "steelblue", "-", width=0.3 + 1.5 * rule.weight))
    if lines:
        ends, colours, styles, widths = zip(*lines, strict=True)
        axes.add_collection(LineCollection(ends, colors=colours, linestyles=list(styles), linewidths=widths))


def _draw_rule_markers(axes: Axes, base: RuleBase, rule_places: dict[int, tuple[float, float]]) -> None:
    for marker, hard in [("o", False), ("s", True)]:
        rules = [rule for rule in rule_places if base.rules[rule].hard == hard]
        if rules:
            x, y = zip(*(rule_places[rule] for rule in rules), strict=True)
            areas = [(3 + 5 * base.rules[rule].weight) ** 2 for rule in rules]
            axes.scatter(x, y, areas, c="steelblue", marker=marker, zorder=2)


def _draw_facts(axes: Axes, base: RuleBase, layout: _Layout) -> None:
    for fact, (x, y) in layout.places.items():
        colour, align = ("lightyellow", "center") if fact in base.supports else ("white", "right")
        box = {"boxstyle": "round", "fc": colour, "ec": "grey"}
        axes.text(x, y, base.facts[fact].id[:28], ha=align, va="center", size=8, bbox=box, parse_math=False)
