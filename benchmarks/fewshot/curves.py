"""Draw the recorded validation curves of the source's settings, for the manual.

python -m benchmarks.fewshot.curves
"""

import json

from benchmarks.harness import RESULTS
from nsai.callbacks.board import new_figure

PANELS = [(data, shot) for data in ("Omniglot", "miniImageNet") for shot in (1, 5)]
MODELS = {"fpn": "the source's FPN", "protonet": "ProtoNet"}


def main() -> None:
    figure = new_figure(11, 2.8)
    for place, (data, shot) in enumerate(PANELS, start=1):
        axes = figure.add_subplot(1, len(PANELS), place, title=f"{data}, 5-way {shot}-shot", xlabel="episodes")
        rows = json.loads((RESULTS / f"fewshot_{data.lower()}_paper.json").read_text())
        for model, label in MODELS.items():
            curve = next(row for name, row in rows.items() if name.startswith(f"5way_{shot}shot/{model}/"))
            steps, accuracies = zip(*curve["val_accuracy"].items(), strict=True)
            axes.plot(list(map(int, steps)), [100 * accuracy for accuracy in accuracies], label=label)
    axes.legend()
    figure.supylabel("validation accuracy, %", fontsize="medium")
    figure.savefig(RESULTS.parents[1] / "docs" / "fewshot-convergence.png", dpi=90)


if __name__ == "__main__":
    main()
