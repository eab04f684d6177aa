"""Test accuracy of the abduction configs and their ablations, through the command line.

python -m benchmarks.abduction.accuracy [ROW ...] [--jobs N]
"""

import argparse
import shlex
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import fit_and_test, record

LENET = "--model.network=nsai.networks.LeNet"
PLAIN = " ".join(f"--data.augmentation.{name}=0" for name in ("shift", "rotate", "scale", "shear"))
NO_TABLE = "--trainer.callbacks=[]"
SEPARATE = "--model.separate_slots=[4]"
UNLABELLED = f"formula --data.label_operands=false --data.rehearsal=16 {NO_TABLE}"

# Each row's config with its flags, and how many seeds it runs on.
ROWS = {
    "digits_sum": ("digits_sum", 5),
    "checksum": ("checksum", 3),
    "checksum_labels_only": ("checksum --model.teacher.mode=none", 3),
    **{f"mnist_add_{n}": (f"mnist_add --data.digits={n}", seeds) for n, seeds in [(1, 10), (15, 3), (100, 3)]},
    **{f"mnist_add_{n}_lenet": (f"mnist_add --data.digits={n} {LENET}", 3) for n in (1, 15, 100)},
    **{f"mnist_add_{n}_lenet_plain": (f"mnist_add --data.digits={n} {LENET} {PLAIN}", 3) for n in (1, 15, 100)},
    "mnist_add_1_lenet_hard": (f"mnist_add {LENET} --model.teacher.inference=hard", 3),
    **{f"hwf_{split}": (f"hwf --data.split={split}", 3) for split in ("published", "clean")},
    **{
        f"hwf_{split}_lenet_plain": (f"hwf --data.split={split} {LENET} {PLAIN}", 3) for split in ("published", "clean")
    },
    "formula": ("formula", 3),
    "formula_separate": (f"formula {SEPARATE}", 3),
    **{f"formula_{mode}": (f"formula --model.teacher.mode={mode}", 1) for mode in ("none", "self_training")},
    **{
        f"formula_separate_{mode}": (f"formula {SEPARATE} --model.teacher.mode={mode}", 1)
        for mode in ("none", "self_training")
    },
    **{f"formula_{n}_labels": (f"{UNLABELLED} --data.labels={n}", 3) for n in (0, 10, 100)},
    "formula_100_labels_none": (f"{UNLABELLED} --data.labels=100 --model.teacher.mode=none", 1),
    "formula_10_labels_uncorrected": (
        f"{UNLABELLED} --data.labels=10 --model.teacher.frequency_correction=0 --model.teacher.annealing=0",
        3,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, which makes their seconds longer")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        started = {
            row: [
                pool.submit(fit_and_test, shlex.split(f"--config abduction/{ROWS[row][0]} --seed_everything={seed}"))
                for seed in range(ROWS[row][1])
            ]
            for row in options.rows
        }
        for row, futures in started.items():
            runs = [future.result() for future in futures]
            scores = {
                name: [run[name] for run in runs] for name in runs[0] if name == "slot4_accuracy" or "slot" not in name
            }
            record("abduction_accuracy", row, {"config": ROWS[row][0], "jobs": options.jobs, "by_seed": scores})


if __name__ == "__main__":
    main()
