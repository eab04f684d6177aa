import csv
import json
from pathlib import Path

import pytest

RULES = """
facts:
  - {id: fever, name: high fever, when: "`Temp [C]` >= 38"}
  - cough
  - {id: vaccinated, initial: 0}
  - flu
  - fine
rules:
  - {id: both, premises: [fever, cough, not vaccinated], conclusion: flu, weight: 0.8}
  - {id: rest, premises: [not flu], conclusion: fine}
"""


@pytest.fixture
def run(nsai):
    def run(table, *options, rules=RULES, status=0):
        Path("rules.yaml").write_text(rules)
        Path("table.csv").write_text(table)
        return nsai("rules", "run", "rules.yaml", "table.csv", *options, status=status)

    return run


def test_facts_and_their_evidence(run):
    ill, well, unsure, moot = run("temp [c],Cough,vaccinated\n39,yes,\n37,0.9,no\n,1,0\n,no,0\n").records
    assert ill["facts"] == {"fever": 1, "cough": 1, "vaccinated": 0, "flu": 0.8, "fine": 0.2}
    assert ill["evidence"]["flu"]["rules"] == [
        {"rule": "both", "weight": 0.8, "value": 0.8, "premises": {"fever": 1, "cough": 1, "not vaccinated": 1}}
    ]
    assert ill["evidence"]["fever"]["cells"] == {"Temp [C]": "39"}
    assert well["evidence"]["flu"]["rules"][0]["stopped_by"] == ["fever"]
    assert (unsure["facts"]["flu"], unsure["facts"]["fine"]) == (None, None)
    assert unsure["evidence"]["fine"]["empty_cells"] == ["Temp [C]"]
    assert (moot["facts"]["fever"], moot["facts"]["flu"], moot["facts"]["fine"]) == (None, 0, 1)


def test_an_unknown_premise_is_blamed_only_for_what_it_lacks_at_best(run):
    rules = """
    facts: [x, sure, idle, u, v, likely, c, d, e]
    rules:
      - {id: u, premises: [x], conclusion: u, weight: 0.6}
      - {id: v, premises: [x], conclusion: v, weight: 0.7}
      - {id: c, premises: [sure, v, u], conclusion: c}
      - {id: base, premises: [sure], conclusion: likely, weight: 0.6}
      - {id: more, premises: [x], conclusion: likely}
      - {id: d, premises: [not likely], conclusion: d}
      - {id: e, premises: [x, idle], strengths: [1, 0], conclusion: e}
    """
    [record] = run("x,sure,idle\n,1,\n", rules=rules).records
    evidence = record["evidence"]
    assert evidence["c"]["between"] == [0, 0.42]
    assert evidence["c"]["rules"][0]["stopped_by"] == ["u"]
    assert evidence["d"]["between"] == [0, 0.4]
    assert evidence["d"]["rules"][0]["premises"] == {"not likely": None}
    assert evidence["d"]["rules"][0]["stopped_by"] == ["not likely"]
    assert evidence["e"]["empty_cells"] == ["x"]


CREEPING = """
facts: [a, u, x]
rules:
  - {id: loop, premises: [a, x], at_least: 1, conclusion: x, weight: %s}
  - {id: other, premises: [u], conclusion: x}
"""


@pytest.mark.parametrize(("weight", "a", "fixed_point"), [(0.8, 0.25, 0.5), (1, 0.2, 1)])
def test_a_row_in_a_cycle_does_not_depend_on_the_other_rows(run, weight, a, fixed_point):
    [alone] = run(f"a,u\n{a},\n", "--semantics=product", rules=CREEPING % weight).records
    beside, _ = run(f"a,u\n{a},\n0.03,0\n", "--semantics=product", rules=CREEPING % weight).records
    assert alone == beside
    assert alone["facts"]["x"] == fixed_point


def test_only_the_row_that_was_cut_off_says_so(run):
    records = run("a,u\n1,0\n0.01,\n0,1\n", "--semantics=product", "--max_steps=5", rules=CREEPING % 1).records
    assert [record.get("converged") for record in records] == [None, False, None]


SHARED = """
facts: [x, a, b, m, g]
rules:
  - {id: w, premises: [x], conclusion: m, weight: 0.3}
  - {id: a, premises: [m, a], conclusion: g}
  - {id: b, premises: [m, b], conclusion: g}
"""


def test_each_line_says_whether_it_is_exact(run):
    table = "x,a,b\n1,1,1\n"
    [exact] = run(table, rules=SHARED).records
    assert (exact["facts"]["g"], exact["exact"]) == (0.3, True)
    assert [rule["value"] for rule in exact["evidence"]["g"]["rules"]] == [0.3, 0.3]
    [product] = run(table, "--semantics=product", rules=SHARED).records
    assert (product["facts"]["g"], product["exact"]) == (0.51, False)
    [sampled] = run(table, "--max_nodes=0", "--samples=2100", rules=SHARED).records
    assert sampled["exact"] is False
    assert sampled["standard_errors"] == {"g": pytest.approx(0.01, rel=0.05)}
    assert sampled["facts"]["g"] == pytest.approx(0.3, abs=0.04)


def test_a_constraint_shows_in_the_evidence_and_a_row_that_breaks_it_is_named(run):
    rules = "{facts: [dog, animal], rules: [], constraints: [{id: isa, never: [dog, not animal]}]}"
    table = "dog,animal\n1,0.2\n1,0\n0.5,\n"
    kept, broken, open_ = run(table, rules=rules).records
    assert (kept["facts"], "violated" in kept) == ({"dog": 1, "animal": 1}, False)
    assert kept["evidence"]["animal"]["constraints"] == ["isa"]
    assert (broken["facts"], broken["violated"]) == ({"dog": 1, "animal": 0}, ["isa"])
    assert (open_["evidence"]["dog"]["between"], open_["evidence"]["dog"]["empty_cells"]) == ([0, 0.5], ["animal"])
    assert "(violates isa)" in run(table, "--tree", rules=rules).out


@pytest.mark.parametrize(("faint", "listed"), [(1, 1), (30, 31)])
def test_faint_rules_are_listed_where_together_they_matter(run, faint, listed):
    rules = [
        {"id": f"r{n}", "premises": ["a"], "conclusion": "x", "weight": 0.009 if n else 0.5} for n in range(faint + 1)
    ]
    [record] = run("a\n1\n", rules=json.dumps({"facts": ["a", "x"], "rules": rules})).records
    assert len(record["evidence"]["x"]["rules"]) == listed


def test_the_tree_is_the_same_from_saved_output(run, nsai):
    table = "temp [c],cough,vaccinated\n37,yes,\n"
    Path("out.jsonl").write_text(run(table).out)
    tree = run(table, "--tree").out
    assert tree == nsai("rules", "tree", "out.jsonl").out
    assert "rule both = 0  weight 0.8  stopped by fever" in tree
    assert "fever (high fever) = 0  when `Temp [C]` >= 38  [Temp [C]: 37]" in tree


def test_a_label_column_is_never_an_input(run):
    assert run("temp [c],cough,vaccinated,flu\n37,1,0,1\n").out == run("temp [c],cough,vaccinated\n37,1,0\n").out
    peeking = RULES.replace("`Temp [C]` >= 38", "flu > 0")
    assert "its label and never an input" in run("cough,vaccinated,flu\n1,0,1\n", rules=peeking, status=1).err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("temp [c],cuogh,vaccinated\n39,1,0\n", "no column 'cough' for the fact 'cough'. Did you mean 'cuogh'"),
        ("temp [c],cough,vaccinated\n39,1,0\n39,maybe,0\n", "line 3, column 'cough'"),
        ("temp [c];cough;vaccinated\n38,500;1;0\n", "`decimal` option"),
    ],
)
def test_a_fault_in_the_table_is_named(run, table, message):
    assert message in run(table, status=1).err


def test_a_chain_deeper_than_pythons_stack(run):
    rules = [{"id": f"r{n}", "premises": [f"f{n}"], "conclusion": f"f{n + 1}"} for n in range(1200)]
    content = json.dumps({"facts": [f"f{n}" for n in range(1201)], "rules": rules})
    assert run("f0\nyes\n", rules=content).records[0]["facts"]["f1200"] == 1
    assert "[f0: yes]" in run("f0\nyes\n", "--tree", rules=content).out


def test_the_machines_failure_modes_follow_from_conditions_alone(nsai, real_data):
    path = real_data / "ai4i2020/ai4i2020.csv"
    records = nsai("rules", "run", "maintenance", path, "--no-evidence").records
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == 10_000
    for mode in ("HDF", "PWF", "OSF"):
        assert [record["facts"][mode] for record in records] == [int(row[mode]) for row in rows]


def test_utf16_with_tabs_and_decimal_commas_and_no_header(nsai, real_data):
    path = real_data / "acute_inflammations/diagnosis.data"
    names = "temperature,nausea,lumbar_pain,urine_pushing,pains,burning,bladder_inflammation,nephritis"
    records = nsai("rules", "run", "triage", path, "--columns", names).records
    truth = [[cell == "yes" for cell in line.split()[-2:]] for line in path.read_text("utf-16").splitlines()]
    assert [[record["facts"][name] for name in names.split(",")[-2:]] for record in records] == truth


ONE_CONDITION = "{facts: [{id: f, when: %s}, g], rules: [{id: r, premises: [f], conclusion: g}]}"


def test_each_line_says_which_row_it_is_for(run):
    rules = ONE_CONDITION % "x > 5"
    records = run('Export\nID,x,note\np7,9,"two\nlines"\n,,\n,1,\n', rules=rules).records
    assert [(record["id"], record["line"]) for record in records] == [("p7", 3), (2, 6)]
    assert run("pump,x\nP1,9\n", "--id_column=Pump", "--tree", rules=rules).out.startswith('Row "P1", line 2\n')


def test_a_compared_value_that_never_occurs_gets_a_note(run, caplog):
    rules = ONE_CONDITION % """ "finish in ['smoth', 'rough']" """
    outcome = run("finish\n" + "smooth\n" * 5000 + "rough\n", "--no-evidence", rules=rules)
    assert len(outcome.records) == 5001
    [note] = caplog.messages
    assert "with 'smoth', which never occurs in table.csv. Did you mean 'smooth'?" in note


def test_a_mark_that_the_rules_ask_for_is_a_category(run):
    rules = ONE_CONDITION % """ "region != 'EU' and region == 'NA'" """
    assert [record["facts"]["f"] for record in run("region\nNA\nEU\n?\n", rules=rules).records] == [1, 0, None]


def test_a_date_format_settles_the_day_and_the_month(run):
    rules = ONE_CONDITION % "day < 2024-02-01"
    for form, expected in [("%d/%m/%y", 0), ("%m/%d/%y", 1)]:
        assert run("day\n01/02/24\n", f"--date_format={form}", rules=rules).records[0]["facts"]["f"] == expected


@pytest.mark.parametrize("rules_encoding", ["utf-8", "cp1252"])
def test_one_encoding_option_serves_the_rules_and_the_table(nsai, rules_encoding):
    Path("rules.yaml").write_text(ONE_CONDITION % "city == 'Genève'", rules_encoding)
    Path("table.csv").write_text("city\nGenève\nParis\n", "cp1252")
    records = nsai("rules", "run", "rules.yaml", "table.csv", "--encoding=cp1252").records
    assert [record["facts"]["f"] for record in records] == [1, 0]
    assert "--encoding cp1252" in nsai("rules", "run", "rules.yaml", "table.csv", status=1).err
    assert "is sound" in nsai("rules", "check", "rules.yaml", "--encoding=cp1252").out
