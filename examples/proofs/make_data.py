"""Entailment trees about animals, composed from a small taxonomy. The test trees are about other animals."""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).parent / "data"
FAMILIES = {
    ("cat", "mammal"): ["lion", "tiger", "lynx", "puma", "jaguar"],
    ("rodent", "mammal"): ["mouse", "rat", "beaver", "hamster", "squirrel"],
    ("raptor", "bird"): ["hawk", "falcon", "kite", "buzzard", "kestrel"],
    ("songbird", "bird"): ["robin", "wren", "finch", "lark", "sparrow"],
    ("snake", "reptile"): ["cobra", "python", "viper", "boa", "mamba"],
    ("beetle", "bug"): ["weevil", "firefly", "scarab", "ladybird", "chafer"],
}
PARTS = {"mammal": ["fur", "lungs"], "bird": ["feathers", "wings"], "reptile": ["scales"], "bug": ["six legs"]}
GENERAL = [f"a {family} is a kind of {group}" for family, group in FAMILIES]
GENERAL += [f"a {group} has {part}" for group, parts in PARTS.items() for part in parts]


def tree(animal, family, group, part):
    leaves = [f"a {animal} is a kind of {family}", f"a {family} is a kind of {group}", f"a {group} has {part}"]
    unneeded = rng.sample([fact for fact in GENERAL if fact not in leaves], 4)
    return {
        "id": f"{animal}/{part}",
        "hypothesis": f"a {animal} has {part}",
        "sentences": rng.sample(leaves + unneeded, 7),
        "steps": [
            {"premises": leaves[:2], "conclusion": f"a {animal} is a kind of {group}"},
            {"premises": ["int1", leaves[2]]},
        ],
    }


rng = random.Random(0)
FOLDER.mkdir(exist_ok=True)
for name, chosen in [("train", slice(4)), ("test", slice(4, None))]:
    with (FOLDER / f"{name}.jsonl").open("w") as file:
        for (family, group), animals in FAMILIES.items():
            for animal in animals[chosen]:
                for part in PARTS[group]:
                    print(json.dumps(tree(animal, family, group, part)), file=file)
