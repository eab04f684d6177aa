import functools
import logging

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from nsai.abduction import Examples, KnowledgeBase
from nsai.abduction.tasks import DigitSum, Luhn
from nsai.abduction.teacher import Teacher
from nsai.callbacks import EmaPseudoLabels, ShortcutCheck
from nsai.datamodules import AbductionTensors
from nsai.errors import UserError
from nsai.lit_models import AbductiveLearner
from nsai.networks import MLP
from tests.projects import digits

IMAGES, TRUTH = torch.tensor(digits().data).float().view(-1, 1, 8, 8), torch.tensor(digits().target)
TRAIN, TEST = slice(0, 1400), slice(1400, None)

trainer = functools.partial(
    Trainer,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)


class Balanced(KnowledgeBase):
    """All zeros satisfies it."""

    symbols = range(10)

    def deduce(self, reading):
        a, b, c = reading
        return a + b == c


def draw(count, length, weights=None):
    chances = torch.ones(10) if weights is None else torch.tensor(weights)
    return torch.multinomial(chances[TRUTH[TRAIN]], count * length, replacement=True).view(count, length)


def sums(count=200, weights=None):
    ids = draw(count, 2, weights)
    return Examples.of(IMAGES[ids], TRUTH[ids].sum(dim=1))


def equations(labelled=0):
    ids = draw(30_000, 3)
    ids = ids[TRUTH[ids[:, :2]].sum(dim=1) == TRUTH[ids[:, 2]]]
    labels = [[None] * 3 for _ in ids]
    for digit in range(labelled):
        row, slot = (TRUTH[ids] == digit).nonzero()[0].tolist()
        labels[row][slot] = digit
    return Examples.of(IMAGES[ids], labels=labels)


def fitted(knowledge, examples, epochs, callbacks=(), **settings):
    model = AbductiveLearner(knowledge, MLP([64]), lr=0.01, **settings)
    trainer(max_epochs=epochs, callbacks=list(callbacks)).fit(model, datamodule=AbductionTensors(examples))
    return model


def accuracy(model):
    return (torch.tensor(model.classify(IMAGES[TEST])) == TRUTH[TEST]).float().mean()


def test_unbalanced_symbols_are_learned_as_they_are():
    weights = [1.0, 20, 1, 1, 4, 1, 1, 1, 0, 1]
    model = fitted(DigitSum(), sums(3000, weights), epochs=10)
    held = torch.multinomial(torch.tensor(weights)[TRUTH[TRAIN]], 1000, replacement=True)
    read = torch.tensor(model.classify(IMAGES[held]))
    assert (read == TRUTH[held]).float().mean() > 0.98
    assert 8 not in read


def test_with_one_dominant_symbol_the_best_score_goes_to_a_network_that_reads_the_rare_ones():
    history = []

    class Keep(Callback):
        def on_validation_end(self, trainer, model):
            history.append((trainer.callback_metrics["val/score"], trainer.callback_metrics["val/accuracy"]))

    fitted(DigitSum(), sums(1000, [90.0, 6, 3, 1, 0, 0, 0, 0, 0, 0]), epochs=20, callbacks=[Keep()])
    assert max(history)[1] >= 0.97 > history[0][1]


def test_knowledge_that_explains_nothing_is_refused():
    forgetful = type("Forgetful", (DigitSum,), {"deduce": lambda self, reading: None})
    with pytest.raises(UserError, match="explains no training example"):
        fitted(forgetful(), sums(), epochs=1)


def test_ten_labels_are_enough_where_all_zeros_would_satisfy_the_knowledge(caplog):
    assert accuracy(fitted(Balanced(), equations(labelled=10), epochs=12)) > 0.8
    assert "COLLAPSED" not in caplog.text


def test_with_no_labels_the_default_does_not_collapse_and_a_run_that_does_says_so(caplog):
    examples = equations()
    assert len(set(fitted(Balanced(), examples, epochs=12).classify(IMAGES[TEST]))) > 5
    assert "COLLAPSED" not in caplog.text
    fitted(Balanced(), examples, epochs=12, teacher=Teacher(frequency_correction=0, annealing=0))
    assert "COLLAPSED" in caplog.text


@pytest.mark.parametrize(("mode", "learns"), [("abduction", True), ("self_training", False), ("none", False)])
def test_only_abduction_teaches_a_separate_network(mode, learns):
    ids = draw(1500, 2)
    examples = Examples.of(IMAGES[ids], TRUTH[ids].sum(dim=1), [[label, None] for label in TRUTH[ids[:, 0]].tolist()])
    model = AbductiveLearner(DigitSum(), MLP([64]), Teacher(mode), separate_slots=[2], lr=0.01)
    run = trainer(max_epochs=5)
    run.fit(model, datamodule=AbductionTensors(examples))
    assert run.callback_metrics["val/accuracy"] > 0.85 if learns else run.callback_metrics["val/accuracy"] < 0.3


def test_unexplained_examples_are_counted(caplog):
    examples = Examples.of(IMAGES[draw(20, 2)], [5] * 17 + [50] * 3)
    run = trainer(max_epochs=2, callbacks=[EmaPseudoLabels()])
    with caplog.at_level(logging.WARNING):
        run.fit(AbductiveLearner(DigitSum(), MLP()), datamodule=AbductionTensors(examples, val=examples))
    assert run.callback_metrics["train/unexplained"] == 3
    assert run.callback_metrics["val/unexplained"] == pytest.approx(3 / 20)
    assert "explains 3 of the training examples" in caplog.text


def test_knowledge_that_says_nothing_is_refused():
    with pytest.raises(UserError, match="nothing to learn from"):
        fitted(DigitSum(), Examples.of(IMAGES[draw(20, 2)]), epochs=1)


def test_knowledge_changed_between_runs_is_compiled_again():
    class Shifted(DigitSum):
        shift = 0

        def deduce(self, reading):
            return sum(reading) + self.shift

    knowledge, data = Shifted(), AbductionTensors(sums())
    model = AbductiveLearner(knowledge, MLP())
    trainer(max_epochs=1).fit(model, datamodule=data)
    knowledge.shift = 100
    assert trainer().validate(model, datamodule=data, verbose=False)[0]["val/unexplained"] == 1


def test_a_check_predicts_the_valid_reading():
    model = fitted(Luhn(), Examples.of(IMAGES[draw(20, 4)]), epochs=1)
    batch = Examples.of(IMAGES[draw(5, 4)]).batch(torch.arange(5))
    assert all(Luhn().deduce(record["prediction"]) for record in model.predict_step(batch))


def test_a_network_with_one_output_a_symbol_gets_no_further_layer():
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    model = AbductiveLearner(DigitSum(), network)
    trainer(max_epochs=1).fit(model, datamodule=AbductionTensors(sums()))
    assert list(model.parameters()) == list(network.parameters())


def test_load_from_checkpoint(nsai):
    nsai("fit", "--config=abduction/digits_sum", "--trainer.max_epochs=1")
    loaded = AbductiveLearner.load_from_checkpoint("runs/digits_sum-1/checkpoints/best.ckpt")
    assert (torch.tensor(loaded.classify(IMAGES / 16)) == TRUTH).float().mean() > 0.8

    model = fitted(DigitSum(), sums(), epochs=1, teacher=Teacher(alpha=0.7))
    model.trainer.save_checkpoint("own.ckpt")
    with pytest.raises(UserError, match=r"knowledge=\.\.\., network=\.\.\."):
        AbductiveLearner.load_from_checkpoint("own.ckpt")
    loaded = AbductiveLearner.load_from_checkpoint("own.ckpt", knowledge=DigitSum(), network=MLP([64]))
    assert loaded.classify(IMAGES) == model.classify(IMAGES)
    assert loaded.teacher == model.teacher
    with pytest.raises(UserError, match="trained on the symbols"):
        AbductiveLearner.load_from_checkpoint(
            "own.ckpt", knowledge=type("K", (DigitSum,), {"symbols": range(9, -1, -1)})(), network=MLP([64])
        )


def test_the_table_starts_from_the_first_teacher_and_blends():
    ema, teachers, tables = EmaPseudoLabels(), [], []

    class Watch(Callback):
        def on_train_epoch_end(self, trainer, model):
            examples = trainer.datamodule.examples("train")
            batch = examples.batch(torch.arange(len(examples)))
            teachers.append(model.teach(batch, model(batch).detach()).targets)
            tables.append(ema.table)

        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            assert not tables or torch.equal(outputs["targets"], tables[-1][batch.ids])

    fitted(DigitSum(), sums(), epochs=3, callbacks=[ema, Watch()])
    torch.testing.assert_close(tables[0], teachers[0])
    torch.testing.assert_close(tables[2], 0.9 * (0.9 * teachers[0] + 0.1 * teachers[1]) + 0.1 * teachers[2])


def test_changing_the_table_changes_the_loss():
    def second_epochs_first_loss(change):
        ema, losses = EmaPseudoLabels(), []

        class Meddle(Callback):
            def on_train_epoch_end(self, trainer, model):
                ema.table = change(ema.table)

            def on_train_batch_end(self, trainer, model, outputs, batch, index):
                losses.append(outputs["loss"].item())

        torch.manual_seed(0)
        fitted(DigitSum(), sums(1000), epochs=2, callbacks=[ema, Meddle()])
        return losses[len(losses) // 2]

    kept = second_epochs_first_loss(torch.clone)
    assert second_epochs_first_loss(torch.clone) == kept < second_epochs_first_loss(lambda table: table.roll(1, dims=0))


def test_a_table_for_other_examples_is_not_used(caplog):
    fitted(DigitSum(), sums(), epochs=1, callbacks=[EmaPseudoLabels()]).trainer.save_checkpoint("one.ckpt")
    model = AbductiveLearner(DigitSum(), MLP([64]))
    trainer(max_epochs=2, callbacks=[EmaPseudoLabels()]).fit(
        model, datamodule=AbductionTensors(sums()), ckpt_path="one.ckpt"
    )
    assert "starts afresh" in caplog.text


@pytest.mark.parametrize("cheats", [False, True])
def test_the_shortcut_check_catches_a_network_that_reads_another_slot(cheats, caplog):
    class Peeking(MLP):
        def forward(self, inputs):
            return super().forward(inputs[::2].repeat_interleave(2, dim=0) if cheats else inputs)

    ids = draw(1500, 1).expand(-1, 2)
    examples = Examples.of(IMAGES[ids], 2 * TRUTH[ids[:, 0]], TRUTH[ids])
    model, data = AbductiveLearner(DigitSum(), Peeking()), AbductionTensors(examples, test=examples, rehearsal=0)
    run = trainer(max_epochs=3, callbacks=[ShortcutCheck()])
    run.fit(model, datamodule=data)
    scores = run.test(model, datamodule=data, verbose=False)[0]
    assert scores["test/symbol_accuracy"] > 0.8
    assert (scores["test/shortcut_accuracy"] > 0.2) == ("SHORTCUT" in caplog.text) == cheats
