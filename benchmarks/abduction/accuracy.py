"""Test accuracy of the abduction configs and their ablations, through the command line.

python -m benchmarks.abduction.accuracy [ROW ...]
"""

import sys

from benchmarks.harness import fit_and_test, record

UNDISTORTED = " ".join(f"--data.augmentation.{name}=0" for name in ("shift", "rotate", "scale", "shear"))
LENET = f"--model.network=nsai.networks.LeNet {UNDISTORTED}"
FEW_LABELS = "formula --data.label_operands=false --data.rehearsal=16 --trainer.callbacks=[] --data.labels="
UNGUARDED = "--model.teacher.frequency_correction=0 --model.teacher.annealing=0"

# Each row's config with its flags, and how many seeds it runs on.
ROWS = {
    "digits_sum": ("digits_sum", 5),
    "mnist_add_1": ("mnist_add", 10),
    "mnist_add_15": ("mnist_add --data.digits=15", 1),
    "mnist_add_100": ("mnist_add --data.digits=100", 1),
    **{f"mnist_add_{n}_lenet": (f"mnist_add --data.digits={n} {LENET}", 1) for n in (1, 15, 100)},
    **{f"hwf_{split}": (f"hwf --data.split={split}", seeds) for split, seeds in [("published", 2), ("clean", 1)]},
    **{f"hwf_{split}_lenet": (f"hwf --data.split={split} {LENET}", 1) for split in ("published", "clean")},
    "checksum": ("checksum", 1),
    "checksum_none": ("checksum --model.teacher.mode=none", 1),
    **{
        f"formula_{name}_{mode}": (f"formula {flags} --model.teacher.mode={mode}", 1)
        for name, flags in [("shared", ""), ("separate", "--model.separate_slots=[4]")]
        for mode in ("abduction", "self_training", "none")
    },
    **{f"formula_{n}_labels": (f"{FEW_LABELS}{n}", 1) for n in (0, 10, 100)},
    "formula_100_labels_none": (f"{FEW_LABELS}100 --model.teacher.mode=none", 1),
    "formula_10_labels_unguarded": (f"{FEW_LABELS}10 {UNGUARDED}", 1),
}


def main(rows: list[str]) -> None:
    for row in rows or ROWS:
        config, seeds = ROWS[row]
        runs = [fit_and_test(f"--config abduction/{config} --seed_everything={n}".split()) for n in range(seeds)]
        names = [name for name in runs[0] if name == "slot4_accuracy" or not name.startswith("slot")]
        record("abduction_accuracy", row, {"config": config} | {name: [run[name] for run in runs] for name in names})


if __name__ == "__main__":
    main(sys.argv[1:])
