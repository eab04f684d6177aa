import json
from pathlib import Path

import pytest

from nsai.errors import UserError
from nsai.proofs import Step
from nsai.proofs.formats.files import read_facts, read_problems
from nsai.proofs.formats.records import drawn, tree_record

SENTENCES = ["Crème: sent3 -> b; c", "mammals have lungs", "lungs breathe air"]
CLEAN = {
    "hypothesis": "whales breathe",
    "sentences": SENTENCES,
    "steps": [{"premises": ["sent1", "sent2"], "conclusion": "whales have lungs"}, {"premises": ["int1", "sent3"]}],
}
STEPS = (Step(tuple(SENTENCES[:2]), "whales have lungs"), Step(("whales have lungs", SENTENCES[2]), "whales breathe"))


def read(record, encoding="utf-8"):
    Path("trees.jsonl").write_text(f"\r\n{json.dumps(record, ensure_ascii=False)}\r\n", encoding=encoding)
    [problem] = read_problems(Path("trees.jsonl"), proved=True)
    return problem


def with_last(**step):
    return CLEAN | {"steps": [CLEAN["steps"][0], step]}


@pytest.mark.parametrize(
    "record",
    [
        CLEAN,
        {"id": 1, "prediction": CLEAN, "confidence": 0.5},
        {f" {key.title()}": value for key, value in CLEAN.items()} | {"note": "mine"},
        with_last(premises=["whales  have lungs", " lungs breathe air"], conclusion="Whales breathe."),
        with_last(premises=["int1", "sent3", "sent3"], conclusion="hypothesis", id=None),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ways_of_writing_a_tree_read_alike(record, encoding):
    assert read(record, encoding).steps == STEPS


def test_a_written_tree_reads_back_even_with_ids_like_those_of_conclusions():
    steps = [{"premises": ["int1", "hypothesis"], "id": "x", "conclusion": "whales have lungs"}, {"premises": ["x", 3]}]
    sentences = dict(zip(["int1", "hypothesis", "3"], SENTENCES, strict=True))
    problem = read(CLEAN | {"sentences": sentences, "steps": steps})
    assert read(tree_record(problem.steps, problem.facts)).steps == problem.steps == STEPS


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"hypotesis": "h"}, "Did you mean 'hypothesis'"),
        ({"hypothesis": "h", "sentence": ["a"]}, "Did you mean 'sentences'"),
        ({"hypothesis": "h"}, "--data.facts"),
        (CLEAN | {"hypothesis": " "}, "the hypothesis is empty"),
        (CLEAN | {"sentences": "a. b."}, "must be a list"),
        (CLEAN | {"sentences": ["a", ["b"]]}, "`sentences sent2`"),
        (CLEAN | {"sentences": ["a" * 2000]}, "limit is 1,000"),
        (CLEAN | {"steps": []}, "no `steps`"),
        (with_last(premises=["int1", 3]), "premise '3' is neither"),
        (with_last(premises=["int2", "sent3"]), "premise 'int2' is neither"),
        (with_last(premises=["sent3"]), "no later step uses step 1"),
        (with_last(premises=["int1"], conclusion="fish swim"), "must conclude the hypothesis"),
        (with_last(premises=["int1"], id="sent1"), "is taken"),
    ],
)
def test_a_mistake_is_named_with_its_line(record, message):
    with pytest.raises(UserError, match=f"trees.jsonl, line 2: .*{message}"):
        read(record)


def test_a_repeated_id_loses_no_sentence_unnoticed():
    Path("twice.jsonl").write_text('{"hypothesis": "h", "sentences": {"a": "one", "a": "two"}}')
    with pytest.raises(UserError, match="'a' stands twice"):
        list(read_problems(Path("twice.jsonl")))


def test_facts_keep_their_line_numbers_and_serve_plain_hypotheses():
    Path("facts.txt").write_bytes("- le café est chaud\r\n====\r\n  2) the sun is a star \r\n".encode("utf-16"))
    Path("asked.TXT").write_text("one\n# mine\ntwo")
    facts = read_facts(Path("facts.txt"))
    assert facts.by_id == {"line1": "le café est chaud", "line3": "the sun is a star"}
    asked = [(one.id, one.hypothesis, one.facts) for one in read_problems(Path("asked.TXT"), lambda: facts)]
    assert asked == [(1, "one", facts), (3, "two", facts)]


def test_a_tree_is_drawn_with_its_text_inert():
    problem = read(CLEAN | {"sentences": ["\x1b[31mred", *SENTENCES[1:]]})
    assert drawn(tree_record(problem.steps, problem.facts)).splitlines() == [
        "whales breathe",
        "├─ int1: whales have lungs",
        "│  ├─ sent1: \\x1b[31mred",
        "│  └─ sent2: mammals have lungs",
        "└─ sent3: lungs breathe air",
    ]
