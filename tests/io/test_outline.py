import json
import sys
import unicodedata

import regex
import yaml

from nsai.io.outline import outline, printable, printable_json, printable_yaml

CONTROLS = regex.findall(r"[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]", "".join(map(chr, range(sys.maxunicode + 1))))
WORDS = "naïve 猫 👩‍🔬 می‌روم"  # the last two have joiners, which are a part of their spelling


def test_each_control_character_is_escaped_and_reads_back():
    assert {"\x1b", "\x9b", unicodedata.lookup("RIGHT-TO-LEFT OVERRIDE")} <= set(CONTROLS)
    for control in CONTROLS:
        content = {f"a{control}b": [f"c{control}d"]}
        as_json, as_yaml = printable_json(json.dumps(content, ensure_ascii=False)), printable_yaml(content)
        assert json.loads(as_json) == yaml.safe_load(as_yaml) == content
        assert (printable(control) + as_json + as_yaml.replace("\n", "")).isprintable()


def test_words_of_any_script_are_left_alone():
    assert printable(WORDS) == printable_json(WORDS) == WORDS
    assert WORDS in printable_yaml(WORDS)


def test_a_deep_tree_has_short_lines_and_keeps_every_edge():
    children = {number: [f"leaf{number}", number + 1, f"last{number}"] for number in range(500)}
    lines = list(outline(0, lambda node: (str(node), children.get(node, []))))
    assert max(map(len, lines)) < 100
    found, path = {}, []
    for line in lines:
        indent, name = regex.match(r"(\W*)(\w+)", line).groups()
        path[len(indent) // 3 :] = [name]
        if indent:
            found.setdefault(path[-2], []).append(name)
    assert found == {str(node): list(map(str, below)) for node, below in children.items()}
