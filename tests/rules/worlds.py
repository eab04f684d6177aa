"""Random rule files with uncertain inputs, and two oracles for them: a sum over all worlds, and ProbLog."""

import itertools
import math

import torch
from problog import get_evaluatable
from problog.program import PrologString

from tests.rules.generators import random_rules

INPUTS = ["x0", "x1", "x2", "x3"]


def uncertain_rules(rng, layers=2, chances=5, group=False, constraints=0):
    """Rules with cycles, negation and m-of-n, in which up to ``chances`` weights and strengths are below 1."""
    content = random_rules(rng, layers, width=2, inputs=len(INPUTS))
    for _ in range(chances):
        rule, value = rng.choice(content["rules"]), round(rng.uniform(0.1, 0.9), 2)
        if rng.random() < 0.5:
            rule["weight"] = value
        else:
            rule.setdefault("strengths", [1] * len(rule["premises"]))[rng.randrange(len(rule["premises"]))] = value
    if group:
        content["exclusive"] = [{"id": "group", "facts": INPUTS[:3]}]
    content["constraints"] = [
        {"id": f"c{n}", "never": [rng.choice(["", "not "]) + name for name in rng.sample(content["facts"], size)]}
        | ({"at_least": 2} if size == 3 else {})
        for n, size in enumerate(rng.choices([2, 2, 3], k=constraints))
    ]
    return content


def written_chances(content):
    """The weights and strengths below 1, by (rule id, None) and by (rule id, premise number)."""
    return {
        (rule["id"], premise): value
        for rule in content["rules"]
        for premise, value in [(None, rule.get("weight", 1)), *enumerate(rule.get("strengths", []))]
        if value < 1
    }


def by_worlds(content, inputs, chances=None):
    """Give each fact's and each rule's probability, differentiably. It is NaN if no world keeps the constraints."""
    chances = written_chances(content) if chances is None else chances
    groups = [group["facts"] for group in content.get("exclusive", [])]
    choices = [
        [((name,), inputs[name]) for name in group] + [((), 1 - sum(map(inputs.get, group)))] for group in groups
    ]
    alone = {name: value for name, value in inputs.items() if not any(name in group for group in groups)}
    choices += [[((key,), value), ((), 1 - value)] for key, value in (alone | chances).items()]
    picks = torch.cartesian_prod(*(torch.arange(len(choice)) for choice in choices)).T
    weights, true = 1, {name: torch.zeros(picks.shape[1], dtype=torch.bool) for name in content["facts"]}
    for choice, pick in zip(choices, picks, strict=True):
        weights = weights * torch.stack([torch.as_tensor(value, dtype=torch.float64) for _, value in choice])[pick]
        true |= {key: pick == number for number, (keys, _) in enumerate(choice) for key in keys}

    def holds(text):
        return ~true[text[4:]] if text.startswith("not ") else true[text]

    def fires(rule):
        counted = (true.get((rule["id"], number), torch.tensor(True)) for number in range(len(rule["premises"])))
        met = sum(holds(text) | ~counts for text, counts in zip(rule["premises"], counted, strict=True))
        return (met >= rule.get("at_least", len(rule["premises"]))) & true.get((rule["id"], None), True)

    for layer in sorted({rule["conclusion"].split("_")[0] for rule in content["rules"]}):
        rules = [rule for rule in content["rules"] if rule["conclusion"].split("_")[0] == layer]
        for rule in rules * 2:  # a layer has two facts, so two rounds reach its fixed point
            true[rule["conclusion"]] = true[rule["conclusion"]] | fires(rule)
    for each in content.get("constraints", []):
        weights = weights * (sum(map(holds, each["never"])) < each.get("at_least", len(each["never"])))
    events = {name: true[name] for name in content["facts"]} | {rule["id"]: fires(rule) for rule in content["rules"]}
    return {name: (weights * event).sum() / weights.sum() for name, event in events.items()}


def by_problog(content, inputs):
    """Give each fact's probability."""
    groups = [group["facts"] for group in content.get("exclusive", [])]
    groups += [[name] for name in inputs if not any(name in group for group in groups)]
    lines = ["; ".join(f"{inputs[name]}::{name}" for name in group) + "." for group in groups]

    def enough(literals, needed):
        return "; ".join(f"({', '.join(chosen)})" for chosen in itertools.combinations(literals, needed))

    for rule in content["rules"]:
        met = [f"{rule['id']}_{number}" for number in range(len(rule["premises"]))]
        for name, premise, strength in zip(met, rule["premises"], rule.get("strengths", [1] * len(met)), strict=True):
            lines.append(f"{name} :- {premise}." + f" {1 - strength:.2f}::{name}." * (strength < 1))
        lines.append(f"{rule['id']} :- {enough(met, rule.get('at_least', len(met)))}.")
        lines.append(f"{rule.get('weight', 1)}::{rule['conclusion']} :- {rule['id']}.")
    for each in content.get("constraints", []):
        lines.append(f"{each['id']} :- {enough(each['never'], each.get('at_least', len(each['never'])))}.")
        lines.append(f"evidence({each['id']}, false).")
    lines += [f"query({name})." for name in content["facts"]]
    program = PrologString("\n".join(lines).replace("not ", "\\+"))
    return {str(name): value for name, value in get_evaluatable().create_from(program).evaluate().items()}


def random_inputs(rng, group=False, crisp=0.0):
    """Confidences for `INPUTS`. Those of a group add up to 1 or less."""
    values = [rng.choice([0.0, 1.0]) if rng.random() < crisp else round(rng.uniform(0.05, 0.95), 2) for _ in INPUTS]
    if group:
        total = max(sum(values[:3]), 1) * 1.1
        values[:3] = [math.floor(100 * value / total) / 100 for value in values[:3]]
    return dict(zip(INPUTS, values, strict=True))
