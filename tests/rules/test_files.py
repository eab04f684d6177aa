import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.errors import UserError
from nsai.io.documents import read_document
from nsai.rules import load_rules
from nsai.rules.language.files import check_rules, shipped_rules

FAULTY = """\
facts:
  - fever
  - {id: cough, inital: 0}
  - {id: hot, when: "__import__('os').system('true')"}
  - fever
  - flu
  - cold
rules:
  - {id: a, premises: [fevr], conclusion: flu, weight: 1.5}
  - {id: a, premises: [cough, not cold], conclusion: flu}
  - {id: c, premises: [flu], conclusion: cold, weight: 0.5, weight: 0.6}
  - {id: d, conclusion: cold}
"""


def saved(text, name="rules.yaml"):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def test_every_problem_is_reported_at_once_with_its_line(nsai):
    lines = nsai("rules", "check", saved(FAULTY), status=1).err.splitlines()[1:]
    expected = [
        (3, "Did you mean 'initial'"),
        (4, "in `when`"),
        (5, "already taken"),
        (9, "less than or equal to 1"),
        (9, "Did you mean 'fever'"),
        (10, "inside a cycle"),
        (10, "already taken"),
        (11, "'weight' stands twice"),
        (12, "`premises` is missing"),
    ]
    assert len(lines) == len(expected)
    for line, (number, message) in zip(lines, expected, strict=True):
        assert f"rules.yaml, line {number}:" in line
        assert message in line


def test_notes_do_not_fail_the_check(nsai):
    text = """
    facts: [x, a, b, c, d, spare]
    rules:
      - {id: loop1, premises: [a], conclusion: b}
      - {id: loop2, premises: [b, x], conclusion: a}
      - {id: torn, premises: [x, not x], conclusion: c}
      - {id: fine, premises: [x, a, not c], at_least: 2, conclusion: d}
    """
    notes = nsai("rules", "check", saved(text)).out
    assert "in a cycle (a, b)" in notes
    assert "'spare': it is unused" in notes
    assert [line.split("'")[1] for line in notes.splitlines() if "never fire" in line] == ["loop1", "loop2", "torn"]


def test_the_source_articles_format_loads():
    content = {
        "facts": [{"id": "f_temp", "name": "体温偏高 🌡", "initial": 0.0}, {"id": "f_infection", "initial": 0.0}],
        "rules": [{"id": "r1", "name": "发热", "premises": ["f_temp"], "conclusion": "f_infection", "weight": 0.8}],
    }
    base = load_rules(saved(json.dumps(content, indent="\t"), "rules.json"))
    assert (base.facts[0].name, base.rules[0].weight) == ("体温偏高 🌡", 0.8)


def test_yaml_does_not_reinterpret_ids():
    base = load_rules(
        saved(
            "facts: [no, 007, on]\nrules: [{id: 1, premises: [no, NOT 007], conclusion: on, weight: 1e-3, hard: yes}]"
        )
    )
    assert list(base.index) == ["no", "007", "on"]
    assert (base.premises[0], base.rules[0].weight, base.rules[0].hard) == ([(0, False), (1, True)], 0.001, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)), "aliases expand"),
        ("[" * 100 + "]" * 100, "nested more than"),
        ("facts:\n  - id: a\n    when: `x` > 1\n", "line 3.*backtick"),
        ("version: 2\nfacts: []\nrules: []", "`version`"),
        ("", "must hold"),
    ],
    ids=["aliases", "depth", "backtick", "version", "empty"],
)
def test_a_file_that_cannot_be_read_is_named(text, message):
    with pytest.raises(UserError, match=message):
        load_rules(saved(text))


TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Zl", "Zp"]), max_size=8)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3))


@given(VALUES)
def test_a_json_document_reads_as_json_reads_it(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "document.json"
    path.write_text(json.dumps([value]))
    assert read_document(path).content == [value]


@given(
    st.dictionaries(st.sampled_from(["id", "premises", "conclusion", "weight", "when", "facts"]), VALUES | st.none())
)
def test_any_content_gets_a_report_and_no_crash(entry):
    report = check_rules({"facts": [entry, "a"], "rules": [entry], "exclusive": [entry]})
    assert report.errors  # no one entry can be a fact, a rule and a group


@pytest.mark.parametrize("name", shipped_rules())
def test_shipped_rule_files_have_nothing_to_note(nsai, name):
    assert nsai("rules", "check", name).out.count("\n") == 1


def test_the_shipped_schema_is_current(nsai):
    assert json.loads((shipped_rules()["triage"].parent / "schema.json").read_text()) == json.loads(
        nsai("rules", "schema").out
    )


def test_checking_imports_no_torch():
    script = "import sys, nsai.cli; nsai.cli.main(['rules', 'check', 'splice']); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_graph_as_text_and_as_a_picture(nsai):
    path = saved('facts: [a, "$x_{$", c]\nrules: [{id: r, name: "\\e[2J", premises: [not a, "$x_{$"], conclusion: c}]')
    assert nsai("rules", "graph", path).out.splitlines() == ["c", "└─ rule r (\\x1b[2J)", "   ├─ not a", "   └─ $x_{$"]
    nsai("rules", "graph", path, "--output", "graph.svg")
    assert "$x_{$" in Path("graph.svg").read_text()
