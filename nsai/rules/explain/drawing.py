"""A rule base as a picture: inputs on the left, conclusions on the right."""

import statistics
from collections import defaultdict

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from nsai.rules.language.rulebase import RuleBase

MAX_FACTS = 300


_LEGEND = "● a rule, sized by its weight     ■ a hard rule     dashed: not     thin: a weak premise"


def draw_rules(base: RuleBase) -> Figure:
    depth = defaultdict(int, {fact: level for level, stratum in enumerate(base.strata, 1) for fact in stratum.facts})
    ordered = [fact for stratum in base.strata for fact in stratum.facts]
    used = dict.fromkeys(need for fact in ordered for need in base.needs(fact))
    inputs = [fact for fact in dict.fromkeys([*used, *range(len(base.facts))]) if not depth[fact]]
    columns = [inputs, *(stratum.facts for stratum in base.strata)]
    rows = max(map(len, columns))
    height: dict[int, float] = {}
    for column in columns:
        pull = {
            fact: statistics.fmean([height.get(need, rows / 2) for need in base.needs(fact)] or [0]) for fact in column
        }
        height |= {fact: (n + 0.5) * rows / len(column) for n, fact in enumerate(sorted(column, key=pull.__getitem__))}

    figure = Figure(figsize=(min(1.5 + 2.4 * len(columns), 200), 0.8 + 0.3 * rows))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.8, len(columns) - 0.4), ylim=(rows + 0.9, -0.3))
    axes.set_axis_off()
    axes.text(-0.7, rows + 0.6, _LEGEND, size=7, color="dimgrey")
    lines, dots = [], []
    for fact, rules in base.supports.items():
        for order, number in enumerate(rules):
            rule, premises = base.rules[number], base.premises[number]
            spread = (order - (len(rules) - 1) / 2) * min(0.8, 0.8 * rows / len(columns[depth[fact]]) / len(rules))
            dot = depth[fact] - 0.45, height[fact] + spread
            for (premise, negated), strength in zip(premises, rule.strengths or [1.0] * len(premises), strict=True):
                colour, style = ("crimson", "--") if negated else ("grey", "-")
                lines.append(([(depth[premise], height[premise]), dot], colour, style, 0.2 + strength))
            lines.append(([dot, (depth[fact], height[fact])], "steelblue", "-", 0.3 + 1.5 * rule.weight))
            dots.append((*dot, (3 + 5 * rule.weight) ** 2, rule.hard))
    if lines:
        ends, colours, styles, widths = zip(*lines, strict=True)
        axes.add_collection(LineCollection(ends, colors=colours, linestyles=list(styles), linewidths=widths))
    for marker, hard in [("o", False), ("s", True)]:
        if own := [dot[:3] for dot in dots if dot[3] == hard]:
            x, y, sizes = zip(*own, strict=True)
            axes.scatter(x, y, sizes, c="steelblue", marker=marker, zorder=2)
    for fact, level in height.items():
        box = {"boxstyle": "round", "fc": "lightyellow" if depth[fact] else "white", "ec": "grey"}
        align = "center" if depth[fact] else "right"
        axes.text(
            depth[fact], level, base.facts[fact].id[:28], ha=align, va="center", size=8, bbox=box, parse_math=False
        )
    return figure
