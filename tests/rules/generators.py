"""Random rule bases, and what clingo makes of them."""

import clingo


def random_rules(rng, layers, width=3, inputs=5, cycles=True):
    """Stratified: a premise is negated only where it comes from an earlier layer."""
    levels = [[f"x{n}" for n in range(inputs)]] + [[f"f{layer}_{n}" for n in range(width)] for layer in range(layers)]
    rules = []
    for layer, level in enumerate(levels[1:], start=1):
        earlier = levels[0] + levels[max(layer - 2, 0)]
        for fact in level:
            for _ in range(rng.randint(1, 3)):
                names = dict.fromkeys([rng.choice(levels[layer - 1]), *rng.sample(earlier, rng.randint(0, 3))])
                premises = [f"not {name}" if rng.random() < 0.3 else name for name in names]
                premises += [rng.choice(level)] * (cycles and rng.random() < 0.3)
                rule = {"id": f"r{len(rules)}", "premises": premises, "conclusion": fact}
                rules.append(rule | ({"at_least": rng.randint(1, len(premises))} if rng.random() < 0.3 else {}))
    facts = [fact for level in levels for fact in level]
    return {"facts": rng.sample(facts, len(facts)), "rules": rng.sample(rules, len(rules))}


def clingo_models(content, free_inputs, true_inputs=()):
    """The one stable model for each way to set the free inputs. They come from one program, as grounding is slow."""
    lines = [f"{name}." for name in true_inputs] + [f"{{ {name} }}." for name in free_inputs]
    for rule in content["rules"]:
        votes = "; ".join(f"{number}: {premise}" for number, premise in enumerate(rule["premises"]))
        lines.append(f"{rule['conclusion']} :- {rule.get('at_least', len(rule['premises']))} #count {{ {votes} }}.")
    control = clingo.Control(["0", "--warn=none"])
    control.add("\n".join(lines))
    control.ground()
    with control.solve(yield_=True) as answers:
        models = [{str(atom) for atom in answer.symbols(atoms=True)} for answer in answers]
    settings = {frozenset(model.intersection(free_inputs)) for model in models}
    assert len(models) == len(settings) == 2 ** len(free_inputs)
    return models


def clingo_model(content, true_inputs):
    """The one stable model in which just these inputs are true."""
    (model,) = clingo_models(content, [], true_inputs)
    return model
