import gc
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from nsai.datamodules.mnist import load_mnist


def test_a_stated_result_corrects_the_reading_and_never_the_prediction(nsai, project, trained):
    rows = ["input1,input2,result", *(f"scans/0.png,scans/1.png,{result}" for result in ("", 18, 19))]
    (project / "new.csv").write_text("\n".join(rows))
    nsai("predict", *trained, "--input", project / "new.csv", "--output=out/new.jsonl")
    free, forced, impossible = map(json.loads, Path("out/new.jsonl").read_text().splitlines())
    raw = free["explanation"]["raw_reading"]
    assert [record["id"] for record in (free, forced, impossible)] == [1, 2, 3]
    assert free["prediction"] == forced["prediction"] == impossible["prediction"] == sum(raw)
    assert np.prod(free["explanation"]["raw_confidences"]) - 1e-5 <= free["confidence"] == forced["confidence"] <= 1
    assert (free["explanation"]["reading"], free["explanation"]["changed"]) == (raw, [])
    assert forced["explanation"]["reading"] == [9, 9]
    assert forced["explanation"]["changed"] == [
        {"slot": n + 1, "from": old, "to": 9} for n, old in enumerate(raw) if old != 9
    ]
    assert (impossible["explanation"]["reading"], impossible["explanation"]["agreement"]) == (None, 0)


def test_labels_do_not_leak_into_the_prediction(nsai, project, trained):
    (project / "new.csv").write_text("input1,input2,label1\nscans/0.png,scans/1.png,\nscans/0.png,scans/1.png,7\n")
    free, labelled = nsai("predict", *trained, "--input", project / "new.csv").records
    assert (labelled["prediction"], labelled["confidence"]) == (free["prediction"], free["confidence"])
    assert labelled["explanation"]["reading"][0] == 7


def test_the_output_replaces_only_predictions(nsai, project, trained):
    before = (project / "train.csv").read_text()
    nsai("predict", *trained, "--input", project / "test.csv", "--output", project / "train.csv", status=1)
    assert (project / "train.csv").read_text() == before


def test_a_folder_of_symbols_is_classified(nsai, project, trained):
    (project / "scans" / "Thumbs.db").write_text("stray")
    records = nsai("predict", *trained, "--input", project / "scans").records
    assert [record["id"] for record in records] == sorted(path.name for path in (project / "scans").glob("*.png"))
    assert all(record["prediction"] == record["explanation"]["raw_reading"][0] for record in records)


def test_a_failed_prediction_keeps_the_earlier_output(nsai, project, trained):
    Path("out.jsonl").write_text(earlier := '{"id": 1, "prediction": 2}')
    with (project / "train.csv").open("a") as file:
        file.write("late,scans/0.png,scans/gone.png,3\n")
    error = nsai("predict", *trained, "--input", project / "train.csv", "--output=out.jsonl", status=1).err
    assert "line 152" in error
    assert "gone.png" in error
    assert Path("out.jsonl").read_text() == earlier
    assert not list(Path().glob(".*partial"))
    assert gc.isenabled()


@pytest.mark.usefixtures("real_data")
def test_a_scanned_formula_is_cut_and_read(nsai):
    nsai(
        "fit",
        "--config=abduction/formula",
        "--data.formulas=5000",
        "--trainer.max_epochs=2",
        "--model.network.widths=[16,32]",
    )
    digits = load_mnist("t10k")
    page = Image.new("L", (600, 140))
    for left, digit in [(10, 3), (250, 4), (470, 7)]:
        page.paste(Image.fromarray(digits.images[digits.labels == digit][1, 0].numpy()).resize((100, 100)), (left, 20))
    for box in [(140, 65, 210, 75), (170, 35, 180, 105), (375, 50, 445, 60), (375, 80, 445, 90), (120, 5, 121, 6)]:
        page.paste(255, box)
    ImageOps.invert(page).save("scan.jpg")
    (record,) = nsai("predict", "--ckpt_path=runs/formula-1/checkpoints/best.ckpt", "--input=scan.jpg").records
    assert record["prediction"] == [3, "+", 4, 7]
