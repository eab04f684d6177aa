"""Programs through the command line, on users' files, and on a Dataset."""

import json
import random
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from nsai.lit_models import ProgramLearner

BEST = "runs/custom-1/checkpoints/best.ckpt"
FIT = "fit", "--config=logic/custom", "--trainer.enable_progress_bar=false"
PAIRS = "nn(net,[X],V,[0,1,2])::digit(X,V). sum(S) :- digit(1,A), digit(2,B), S is A + B. query(sum(S))."


def pairs(count):
    rng = random.Random(0)
    for a, b in ((rng.randrange(3), rng.randrange(3)) for _ in range(count)):
        yield {"inputs": [[(n == v) + rng.gauss(0, 0.05) for n in range(3)] for v in (a, b)], "result": a + b}


def test_probabilities_from_a_table_are_its_frequencies(nsai):
    Path("program.pl").write_text("""t(_)::storm.
        t(_,Line)::fault(Line) :- line(Line).
        t(_)::late :- storm, open.
        late :- fault(_).
        query(late).""")
    rows = ["North,no,no,yes"] * 2 + ["North,no,no,no"] * 8 + ["South,no,no,yes", "South,no,no,no"] * 5
    rows += [",yes,yes,yes"] * 9 + [",yes,yes,no"]
    Path("train.csv").write_text("\n".join(["Line,storm,open,late", *rows]))
    epochs = "--trainer.max_epochs=40", "--trainer.check_val_every_n_epoch=40"
    nsai(*FIT, "--data.val=train.csv", "--model.probability_lr=0.3", *epochs)
    Path("program.pl").unlink()

    learned = {head: p for head, _, p in ProgramLearner.load_from_checkpoint(BEST).model.learned_probabilities()}
    expected = {"fault('North')": 0.2, "fault('South')": 0.5, "late": 0.9}
    assert {head: learned[head] for head in expected} == pytest.approx(expected, abs=0.03)
    Path("new.jsonl").write_text(json.dumps({"facts": ["open"], "evidence": ["storm"]}))
    [record] = nsai("predict", f"--ckpt_path={BEST}", "--input=new.jsonl").records
    assert (record["prediction"], record["exact"]) == (True, True)
    assert record["explanation"]["proof"][0]["premises"] == ["storm", "open"]

    Path("new.csv").write_text("line,storm\nNorth,no")
    assert "no column 'open'" in nsai("predict", f"--ckpt_path={BEST}", "--input=new.csv", status=1).err


def test_named_features_may_come_in_any_order(nsai):
    Path("program.pl").write_text(PAIRS)
    lines = [",".join(map(str, [*one["inputs"][0], *one["inputs"][1], one["result"]])) for one in pairs(120)]
    Path("train.csv").write_text("\n".join(["input1_a,input1_b,input1_c,input2_a,input2_b,input2_c,result", *lines]))
    nsai(*FIT, "--trainer.max_epochs=6", "--model.networks.net=nsai.networks.MLP", "--model.lr=0.01")
    Path("new.jsonl").write_text(json.dumps({"inputs": [{"c": 1, "b": 0, "a": 0}, {"B": 1, "a": 0, "c": 0}]}))
    [record] = nsai("predict", f"--ckpt_path={BEST}", "--input=new.jsonl").records
    assert (record["prediction"], list(record["explanation"]["readings"])) == (3, ["digit(1,2)", "digit(2,1)"])


def test_a_dataset_trains_with_torchs_collation():
    Path("program.pl").write_text(PAIRS)
    items = [{"inputs": torch.tensor(one["inputs"]), "result": one["result"]} for one in pairs(96)]
    model, loader = ProgramLearner("program.pl", lr=0.01), DataLoader(items, batch_size=16)
    trainer = Trainer(max_epochs=4, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(model, loader)
    assert trainer.test(model, loader, verbose=False)[0]["test/accuracy"] == 1


def test_a_program_is_abductions_knowledge_and_stays_in_the_checkpoint(nsai):
    Path("sum.pl").write_text(PAIRS)
    Path("train.jsonl").write_text("\n".join(map(json.dumps, pairs(120))))
    flags = "--model.knowledge=sum.pl", "--model.network=nsai.networks.MLP", "--data.train=train.jsonl"
    Path("own.yaml").write_text(
        json.dumps({"model": "nsai.lit_models.AbductiveLearner", "data": "nsai.datamodules.AbductionFiles"})
    )
    nsai("fit", "--config=own.yaml", *flags, "--trainer.max_epochs=6", "--data.batch_size=16", "--model.lr=0.01")
    Path("sum.pl").unlink()
    found = nsai("predict", "--ckpt_path=runs/own-1/checkpoints/best.ckpt", "--input=train.jsonl").records
    assert [record["prediction"] for record in found] == [one["result"] for one in pairs(120)]
    assert Path("runs/own-1/knowledge.pl").read_text() == PAIRS
