"""What a few-shot model is doing, in TensorBoard."""

from typing import TYPE_CHECKING, Protocol, cast

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.utils.tensorboard.writer import SummaryWriter

from nsai.callbacks.board import Inspector, add_figure, new_figure
from nsai.callbacks.trainer_state import is_last_epoch
from nsai.fewshot import Evaluation, FuzzyRules, ImageSet
from nsai.networks.standardize import as_float

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLASSES, _SUPPORT, _QUERIES = 10, 5, 10  # shown of an episode
_EPISODES_SEARCHED = 100
_PROJECTED_CLASSES, _PROJECTED_EACH, _THUMBNAIL = 20, 25, 48
_RULES, _FEATURES = 6, 4  # shown as curves


class Evaluated(Protocol):
    """A few-shot learner."""

    evaluation: Evaluation | None


class FewShotInspector(Inspector):
    """Draws a validation episode with its mistakes, the fuzzy rules and their firing, and fills the projector."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Draw, if it is time to. The images of a user's own loader are not kept, so nothing is drawn of those."""
        evaluation, step = cast(Evaluated, pl_module).evaluation, trainer.global_step
        if evaluation is None or (images := evaluation.images) is None or not (board := self.board_if_due(trainer)):
            return
        add_figure(board, "fewshot/episode", _episode_figure(images, evaluation), step)
        for rules in pl_module.modules():
            if isinstance(rules, FuzzyRules):
                firing = evaluation.representation["firing"].cpu()
                busiest = firing.mean(dim=0).argsort(descending=True)
                board.add_scalar("fewshot/top_firing", firing.amax(dim=1).mean(), step)
                if rules.literal:  # otherwise the firings add up to 1
                    board.add_scalar("fewshot/mean_firing", firing.mean(), step)
                add_figure(board, "fewshot/rule_firing", _firing_figure(images, firing[:, busiest]), step)
                add_figure(board, "fewshot/memberships", _membership_figure(rules, busiest[:_RULES]), step)
        if is_last_epoch(trainer) and evaluation.representation["embeddings"].ndim == 2:
            _project(board, images, evaluation, step)


def _name(images: ImageSet, label: int | Tensor) -> str:
    """Return a class's name, short enough for an axis and with no tab to split the projector's file."""
    name = " ".join(images.classes[int(label)].split())
    return name if len(name) <= 32 else f"{name[:12]}…{name[-19:]}"


def _episode_figure(images: ImageSet, evaluation: Evaluation) -> "Figure":
    """Draw one row per class: its support, and then its queries with the mistakes first."""
    trials, predictions = evaluation.scored
    wrong = predictions != trials.query_labels
    episode = int(wrong[:_EPISODES_SEARCHED].any(dim=1).int().argmax())  # the first with a mistake
    support = [trials.support[episode][trials.support_labels[episode] == label] for label in range(trials.way)]
    names = [_name(images, images.labels[ids].bincount().argmax()) for ids in support]
    mistakes = trials.query_labels[episode][wrong[episode]].bincount(minlength=trials.way)
    shown = mistakes.argsort(descending=True, stable=True)[:_CLASSES].sort().values.tolist()
    gap = min(max(map(len, support)), _SUPPORT) + 0.5

    figure = new_figure(3.2 + 0.7 * (gap + _QUERIES), 0.4 + 0.9 * len(shown))
    axes = figure.add_subplot(xlim=(0, gap + _QUERIES), ylim=(1.3 * len(shown), -0.4), frame_on=False, xticks=[])
    axes.set_anchor("E")  # the names get all the room that the pictures leave
    axes.set_yticks(
        [1.3 * row + 0.45 for row in range(len(shown))], [f"{n + 1}: {names[n]}" for n in shown], parse_math=False
    )
    axes.text(0, -0.15, "support")
    axes.text(gap, -0.15, "queries; each mistake is framed, above the class that it was given")

    def draw(image: Tensor, left: float, top: float) -> None:
        pixels = as_float(images.images[image]).expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1)
        axes.imshow(pixels.numpy(), extent=(left, left + 0.9, top + 0.9, top))

    for row, label in enumerate(shown):
        top = 1.3 * row
        for column, image in enumerate(support[label][:_SUPPORT]):
            draw(image, column, top)
        own = (trials.query_labels[episode] == label).nonzero().view(-1).tolist()
        for column, query in enumerate(sorted(own, key=lambda query: not wrong[episode, query])[:_QUERIES]):
            left = gap + column
            draw(trials.query[episode, query], left, top)
            if wrong[episode, query]:
                axes.bar(left, 0.9, 0.9, top, align="edge", fill=False, edgecolor="crimson", linewidth=2.5)
                given = f"→ row {predictions[episode, query] + 1}"
                axes.text(left + 0.45, top + 0.97, given, ha="center", va="top", color="crimson", fontsize=8)
    return figure


def _firing_figure(images: ImageSet, firing: Tensor) -> "Figure":
    classes = images.labels.unique()[:_PROJECTED_CLASSES].tolist()
    means = torch.stack([firing[images.labels == label].mean(dim=0) for label in classes])
    figure = new_figure(9, 1.2 + 0.22 * len(classes))
    axes = figure.add_subplot(xlabel="rules, the busiest first")
    figure.colorbar(axes.imshow(means.numpy(), aspect="auto", interpolation="nearest", vmin=0), label="mean firing")
    axes.set_yticks(range(len(classes)), [_name(images, label) for label in classes], parse_math=False)
    return figure


def _membership_figure(rules: FuzzyRules, shown: Tensor) -> "Figure":
    """Draw the membership curves of the features on which the shown rules differ most."""
    centres = rules.centres.detach()
    features = centres[shown].var(dim=0, correction=0).argsort(descending=True)[:_FEATURES].tolist()
    values = torch.linspace(-8, 8, 161)
    degrees = rules.memberships(values[:, None].to(centres.device)).detach().cpu()  # [values, rules, features]
    figure = new_figure(2.6 * len(features) + 1, 2.6)
    for place, feature in enumerate(features, start=1):
        axes = figure.add_subplot(1, len(features), place, xlabel=f"feature {feature}", ylim=(0, 1.05))
        lines = axes.plot(values, degrees[:, shown, feature])
    figure.supylabel("membership")
    figure.legend(lines, [f"rule {rule}" for rule in shown.tolist()], loc="outside right center")
    return figure


def _project(board: SummaryWriter, images: ImageSet, evaluation: Evaluation, step: int) -> None:
    classes = images.labels.unique()[:_PROJECTED_CLASSES]
    ids = torch.cat([(images.labels == label).nonzero().view(-1)[:_PROJECTED_EACH] for label in classes])
    thumbnails = F.adaptive_avg_pool2d(as_float(images.images[ids]), min(_THUMBNAIL, images.images.shape[-1]))
    names = [_name(images, label) for label in images.labels[ids]]
    board.add_embedding(evaluation.representation["embeddings"][ids].cpu(), names, thumbnails, step, "validation")
