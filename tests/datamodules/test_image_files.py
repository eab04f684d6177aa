"""The images that an abduction list or a rule table names."""

from pathlib import Path

import pytest
from PIL import Image

from nsai.datamodules import AbductionFiles, RuleTables
from nsai.errors import UserError
from nsai.rules import load_rules

RULES = load_rules({"facts": ["seen", "result"], "rules": [{"id": "r", "premises": ["seen"], "conclusion": "result"}]})


def for_abduction(size):
    examples = AbductionFiles(test=Path("list.csv"), image_size=size).load("test")
    return examples.inputs[examples.slots[:, 0]]


def for_rules(size):
    data = RuleTables(Path("list.csv"), image="input1", image_size=size, channels=1)
    data.use(RULES)
    return data.cases("train").inputs


def paint(name, shade):
    Image.new("L", (8, 8), shade).save(name)


@pytest.fixture(params=[for_abduction, for_rules])
def load(request):
    paint("a.png", 10)
    paint("b.png", 20)
    Path("list.csv").write_text("input1,result\nb.png,1\na.png,0\nb.png,1\n")
    return request.param


def test_a_second_run_decodes_nothing(load, monkeypatch):
    first = load(4)
    assert first[:, 0, 0, 0].tolist() == [20, 10, 20]
    monkeypatch.delattr(Image, "open")
    assert load(4).equal(first)


def test_a_change_of_image_order_or_size_is_noticed(load):
    load(4)
    Image.new("RGB", (30, 30), (77, 77, 77)).save("a.png")
    assert load(4)[:, 0, 0, 0].tolist() == [20, 77, 20]
    Path("list.csv").write_text("input1,result\na.png,1\nb.png,0\n")
    assert load(4)[:, 0, 0, 0].tolist() == [77, 20]
    assert load(6).shape == (2, 1, 6, 6)


@pytest.mark.parametrize(
    ("harm", "message"), [(Path.unlink, "does not exist"), (lambda path: path.write_text("no"), "cannot be read")]
)
def test_an_image_that_was_cached_and_is_now_faulty_is_named_with_its_line(load, harm, message):
    load(4)
    harm(Path("a.png"))
    with pytest.raises(UserError, match=rf"list\.csv, line 3: a\.png {message}"):
        load(4)
