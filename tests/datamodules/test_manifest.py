import json
from pathlib import Path

import pytest
import torch

from nsai.abduction import KnowledgeBase, Reasoner
from nsai.abduction.inputs.manifest import Manifest
from nsai.abduction.inputs.rows import examples_of
from nsai.abduction.tasks import Addition, Arithmetic, DigitSum, Luhn
from nsai.errors import UserError
from nsai.io.tables import TableFormat


class Spelling(KnowledgeBase):
    symbols = ("0", "7", "n", "a")

    def deduce(self, reading):
        return "".join(reading)


class Blackjack(DigitSum):
    def deduce(self, reading):
        return "bust" if sum(reading) > 9 else sum(reading)


def read(text, knowledge=None, name="list.csv"):
    Path(name).write_text(text)
    reasoner = Reasoner(knowledge or DigitSum())
    rows = Manifest(Path(name), reasoner, TableFormat(), lambda path: torch.tensor([float(path.stem)]), [])
    return examples_of(rows, reasoner.symbols)


def test_a_table_and_json_lines_give_the_same_examples():
    table = "id;input1;label2;input3;label3;result;note\nx;1.png;/;2.png;4;0,25;ok\ny;3.png;;;;3;\n"
    records = [
        {"id": "x", "inputs": ["1.png", None, "2.png"], "labels": [None, "/", 4], "result": 0.25},
        {"id": "y", "inputs": ["3.png"], "result": 3},
    ]
    for examples in read(table, Arithmetic()), read("\n".join(map(json.dumps, records)), Arithmetic(), "list.jsonl"):
        assert examples.inputs.flatten().tolist() == [1, 2, 3]
        assert examples.slots.tolist() == [[0, -1, 1], [2, -1, -1]]
        assert examples.labels.tolist() == [[-1, 12, 3], [-1, -1, -1]]
        assert (examples.names, examples.results, examples.lengths) == (["x", "y"], [0.25, 3], [3, 1])


def test_features_are_matched_by_name():
    examples = read("input1_a,input1_b,input2_b,input2_a,result\n1,2,4,3,5\n")
    assert examples.inputs.tolist() == [[1, 2], [3, 4]]


def test_a_lone_labelled_symbol_is_outside_the_knowledge():
    assert read("input1,input2,label1,result\n1.png,2.png,,3\n3.png,,4,\n", Addition()).lengths == [2, 0]


@pytest.mark.parametrize(
    ("knowledge", "cell", "result"),
    [
        (Addition(), str(10**100 + 1), 10**100 + 1),
        (DigitSum(), "7.0", 7),
        (DigitSum(), "N/A", None),
        (Luhn(), "Yes", True),
        (Luhn(), "0", False),
        (Spelling(), "07", "07"),
        (Spelling(), "na", "na"),
        (Blackjack(), "bust", "bust"),
        (Blackjack(), "9", 9),
    ],
)
def test_a_result_is_read_as_the_kind_that_the_knowledge_gives(knowledge, cell, result):
    (found,) = read(f"input1,input2,result\n1.png,2.png,{cell}\n", knowledge).results
    assert (found, type(found)) == (result, type(result))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input1,input2,reslut\n1.png,2.png,3\n", "Did you mean 'result'"),
        ("input1,inptu2,result\n1.png,2.png,3\n", "Did you mean 'input2'"),
        ("input1,lable1,result\n1.png,2,3\n", "Did you mean 'label1'"),
        ("left,right,result\n1.png,2.png,3\n", "no input column"),
        ("input1,input3,result\n1.png,2.png,3\n", "no gap"),
        ("input1_a,input2_a,result\n1,,1\n3,NA,3\n", "line 3.*all features of slot 2 are missing"),
        ("input1,input2,result\n1.png,2.png,3\n,2.png,3\n", "line 3: slot 1 has no input"),
        ("input1,label1,result\n1.png,11,3\n", "line 2: the label '11'"),
        ("input1,result\n1.png,three\n", "line 2: 'three' is not a number"),
        ("input1,result\n1.png,1.23457E+29\n", "lost digits"),
        ("input1_a,input1_b,result\n1,,3\n", "no value for the feature 'b'"),
    ],
)
def test_a_fault_in_a_table_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"inputs": [[1], [2]]}\n{"inputs": [[1, 2]]}', "line 2: an input has the shape"),
        ('{"inputs": [[1], [2]], "labels": [1]}', "as long as"),
        ('{"inputs": [[1], [2]], "results": 1}', "Did you mean 'result'"),
        ('{"inputs": [[NaN]]}', "NaN"),
        ('\n{"inputs": [[1]],}', "line 2: not JSON"),
        ("", "no examples"),
    ],
)
def test_a_fault_in_json_lines_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(text, name="list.jsonl")


def test_features_are_read_by_the_types_of_the_training_table():
    Path("train.csv").write_text("input1_a;result\n1.234;1\n0,5 €;2\n", "utf-8")
    Path("one.csv").write_text("input1_a\n1.234\n")
    trained = Manifest(Path("train.csv"), None, TableFormat(), None).column_types()
    [row] = Manifest(Path("one.csv"), None, TableFormat(), None, trained=trained)
    assert row.inputs[0].tolist() == [1234]
