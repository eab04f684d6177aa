import json
import math
from pathlib import Path

import pytest

from nsai.errors import UserError
from nsai.io.documents import read_document


def read(text, typed=False):
    Path("file.yaml").write_text(text, encoding="utf-8")
    return read_document(Path("file.yaml"), typed)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("010", 10),
        ("-08", -8),
        ("1e-3", 0.001),
        (".5", 0.5),
        ("-.INF", -math.inf),
        ("TRUE", True),
        ("false", False),
        ("NULL", None),
        *((text, text) for text in ["no", "on", "2024-01-31", "1_000", "12:30", "0x1F", "=", "<<", "a?b", "s3://a/b"]),
    ],
)
def test_an_unquoted_value_is_converted_only_in_a_typed_document(written, value):
    [typed] = read(f"[{written}]", typed=True).content
    assert (type(typed), typed) == (type(value), value)
    assert read(f"[{written}]").content == [written]
    assert read(f"['{written}']", typed=True).content == [written]


@pytest.mark.parametrize("typed", [False, True])
def test_null_is_nothing_and_a_str_tag_keeps_text(typed):
    content = read("a:\nb: ~\nc: null\nd: !!str 007\ne: !!str null", typed).content
    assert content == {"a": None, "b": None, "c": None, "d": "007", "e": "null"}


def test_other_tags_convert_numbers_and_create_no_objects():
    text = "[!!float 1, !!int '010', !!python/tuple [1], !!python/object/apply:os.mkdir [made]]"
    assert repr(read(text, typed=True).content) == "[1.0, 10, [1], ['made']]"
    assert not Path("made").exists()


def test_merged_keys_give_way_to_earlier_mappings_and_to_own_keys():
    document = read("- &a {x: a, y: a}\n- &b {<<: *a, x: b, y: b, z: b}\n- {y: own, <<: [*a, *b]}")
    assert document.content[2] == {"x": "a", "y": "own", "z": "b"}
    assert document.repeated == []


def test_the_merge_key_is_an_ordinary_key_where_it_holds_no_mappings():
    assert read("[{<<: shift}, {<<: [a]}]").content == [{"<<": "shift"}, {"<<": ["a"]}]


def test_an_alias_means_the_latest_anchor_of_its_name():
    assert read("[&a 010, *a, &a [no], *a]", typed=True).content == [10, 10, ["no"], ["no"]]


def test_json_with_tabs_and_surrogate_pairs():
    content = {"a": ["😀", 1e-7, True, None, "007", "a/b"]}
    assert read(json.dumps(content, indent="\t"), typed=True).content == content


def test_empty_documents_do_not_count():
    assert read("---\n---\na: b\n---\n").content == {"a": "b"}
    assert read("# nothing").content is None


def test_lines_of_values_and_of_repeated_keys():
    document = read("# title\nrules:\n  - id: a\n    premises:\n      - x\n      - y\n  - id: b\n    id: c\n")
    places = [("rules",), ("rules", 0, "premises"), ("rules", 0, "premises", 1), ("rules", 1, "absent"), ("absent",)]
    assert list(map(document.line, places)) == [2, 4, 6, 7, 2]
    assert document.repeated == [("id", 8)]
    assert document.content["rules"][1] == {"id": "c"}


def test_what_is_just_within_the_limits_is_read():
    nested = "[" * 32 + "1" + "]" * 32
    assert read(nested, typed=True).content == json.loads(nested)
    thousand_values = f"- &a [{'x, ' * 999}]\n"
    assert len(read(thousand_values + "- *a\n" * 1000).content) == 1001
    with pytest.raises(UserError, match="aliases expand"):
        read(thousand_values + "- *a\n" * 1001)


REFUSED = {
    "33 deep": ("[" * 33 + "1" + "]" * 33, "line 1: nested more than 32 deep"),
    "100,000 brackets": ("[" * 100_000 + "]" * 100_000, "line 1: .*nest"),
    "100,000 indented lists": ("- " * 100_000, "line 1: nested more than 32 deep"),
    "lists after a reused anchor": ("- &a x\n- &a y\n" + "- " * 100_000, "line 3: nested more than 32 deep"),
    "doubling merges": (
        "- &a0 {x: y}\n" + "".join(f"- &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
        "aliases expand to more than 1,000,000 values",
    ),
    "a cycle": ("a: b\nc: &c [*c]", "line 2: an alias stands inside its own anchor"),
    "an unknown alias": ("a: b\nc: *d", "line 2: found undefined alias 'd'"),
    "two documents": ("a: b\n---\nc: d", "line 3: a second document"),
    "a list as key": ("a: b\n[c]: d", "line 2: a key must be plain text"),
    "a false tag": ("a: b\nc: !!bool maybe", "line 2: 'maybe' is not a valid bool"),
    "a tab": ("a:\n\tb: c", "line 2: .*Indent with spaces"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_file_and_the_cause(text, message):
    with pytest.raises(UserError, match=f"^file.yaml, .*{message}"):
        read(text, typed=True)
