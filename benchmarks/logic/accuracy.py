"""Test accuracy of the logic configs, through the command line.

python -m benchmarks.logic.accuracy [ROW ...]
"""

import sys

from benchmarks.harness import fit_and_test, record

# Each row's config with its flags, and how many seeds it runs on. A seed draws the weights and the batches.
ROWS = {
    "sudoku_4": ("sudoku --data.size=4", 3),
    "sudoku_9": ("sudoku --data.size=9", 3),
    "reachability": ("reachability", 3),
    "kinship": ("kinship", 3),
}


def main(rows: list[str]) -> None:
    for row in rows or ROWS:
        config, seeds = ROWS[row]
        runs = []
        for seed in range(seeds):  # recorded after each, since they take minutes
            runs.append(fit_and_test(f"--config logic/{config} --seed_everything={seed}".split()) | {"seed": seed})
            record("logic_accuracy", row, {"config": config} | {name: [run[name] for run in runs] for name in runs[0]})


if __name__ == "__main__":
    main(sys.argv[1:])
