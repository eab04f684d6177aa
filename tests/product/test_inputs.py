import html
import json
import shutil
from pathlib import Path

import openpyxl
import pytest
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from nsai.cli import main
from tests.figures import BLANK
from tests.processes import run_forked
from tests.product.projects import make_project

HOSTILE = "<b>[red]$\\x$ *a* :smile: \x1b[2J 数"


def as_german_export(rows):
    """A title, empty rows, upper case, stray spaces, semicolons and decimal commas."""
    header, *body = rows
    lines = [[cell if "/" in cell else cell.replace(".", ",") for cell in row] for row in body]
    return "\r\n".join(
        " ; ".join(row) for row in [["Export für März"], [], [name.upper() for name in header], [], *lines]
    )


def saved_otherwise(project):
    """The project's input as other programs would have saved it."""
    source = project.input
    if project.method == "fewshot":
        for image in source.rglob("*.png"):
            (target := Path("tiffs", image.relative_to(source)).with_suffix(".TIF")).parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.open(image).convert("RGBA").save(target)
        Path("tiffs/Thumbs.db").touch()
        yield Path("tiffs")
    elif project.method == "proofs":
        records = map(json.loads, source.read_text().splitlines())
        lines = (json.dumps({f" {key.title()}": value for key, value in record.items()}) for record in records)
        (path := source.with_name("windows.jsonl")).write_bytes("\r\n\r\n".join(lines).encode("utf-16"))
        yield path
    else:
        rows = [line.split(",") for line in source.read_text().splitlines()]
        for encoding in ("utf-8-sig", "utf-16"):
            (path := source.with_name(f"{encoding}.csv")).write_bytes(as_german_export(rows).encode(encoding))
            yield path
        (path := source.with_name("fenced.csv")).write_text(f"```csv\n{source.read_text()}\n```\n")
        yield path
        book = openpyxl.Workbook()
        for row in [["Export"], [], *rows]:
            book.active.append(row)
        book.save(path := source.with_name("book.xlsx"))
        yield path


def test_an_input_saved_otherwise_gives_the_same_predictions(nsai, project, trained):
    def answers(path):
        records = nsai("predict", *trained, f"--input={path}").records
        return [(Path(record["id"]).with_suffix(""), record["prediction"], record["confidence"]) for record in records]

    clean, others = answers(project.input), list(map(answers, saved_otherwise(project)))
    assert others
    assert all(other == clean for other in others)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_as_people_type_it(nsai, project, encoding):
    text = (
        "# Für die Prüfung\r\nmodel:\r\n  init_args:\r\n    lr:   1e-3  \r\n\r\n"
        "trainer: {max_epochs: 010, enable_progress_bar: no, deterministic: TRUE, default_root_dir: no}\r\n"
    )
    Path("mine.yaml").write_bytes(text.encode(encoding))
    flags = "--encoding=cp1252", "--print_config"
    config = yaml.safe_load(nsai("fit", f"--config={project.config}", "--config=mine.yaml", *flags).out)
    settings = [config["trainer"][key] for key in ("max_epochs", "enable_progress_bar", "deterministic")]
    assert (config["model"]["init_args"]["lr"], settings) == (0.001, [10, False, True])
    assert Path(config["trainer"]["default_root_dir"]).name == "no"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "aliases expand to more than"),
        ("trainer: " + "[" * 40 + "]" * 40, "nested more than"),
        ("trainer: {max_epochs: 1}\ntrainer: {devices: 1}", "line 2: the key 'trainer' stands twice"),
        ("model:\n  init_args:\n    lr: 0,01", "Write decimals with a point"),
    ],
    ids=["aliases", "nesting", "a repeated key", "a decimal comma"],
)
def test_a_config_that_cannot_be_taken_as_it_stands_is_refused(nsai, project, text, message):
    Path("mine.yaml").write_text(text)
    assert message in nsai("fit", f"--config={project.config}", "--config=mine.yaml", status=1).err


def with_hostile_text(project):
    data = project.folder / "data"
    if project.method in {"abduction", "logic"}:
        table = data / "train.csv"
        table.write_text(table.read_text().replace("slip-", HOSTILE))
    elif project.method == "rules":
        rules = yaml.safe_load((project.folder / "rules.yaml").read_text())
        rules["facts"][0]["name"] = rules["rules"][0]["id"] = HOSTILE
        (project.folder / "rules.yaml").write_text(json.dumps(rules))
    elif project.method == "fewshot":
        shutil.move(data / "support/one", data / "support" / HOSTILE)
    else:
        for trees in data.glob("*.jsonl"):
            trees.write_text(trees.read_text().replace(" has ", f" has {json.dumps(HOSTILE)[1:-1]} "))
    return project


@pytest.mark.renders_figures
def test_users_text_stays_text(nsai, project):
    own = with_hostile_text(make_project(project.method, Path().absolute()))
    shown = "".join(nsai(*own.fit("--trainer.max_epochs=2"), process=True)[1:])
    assert "Warning" not in shown
    assert "site-packages" not in shown
    nsai("predict", *own.opening(own.run / "checkpoints/best.ckpt"), f"--input={own.input}", "--output=out.jsonl")
    if project.method in {"rules", "proofs"}:
        shown += (drawn := nsai(project.method, "tree", "out.jsonl").out)
        assert HOSTILE.replace("\x1b", "\\x1b") in drawn
        board = EventAccumulator(str(own.run)).Reload()
        texts = [board.Tensors(tag)[-1].tensor_proto.string_val[0] for tag in board.Tags()["tensors"]]
        page = "".join(map(markdown_to_safe_html, texts))
        assert "<b>" not in page
        assert HOSTILE.replace("\x1b", "\\x1b") in html.unescape(page)
    assert "\x1b[2J" not in shown


def run_in_bfloat16(commands):
    for words in commands:
        main([*words, "--trainer.precision=bf16-mixed"])


def test_every_command_runs_in_bfloat16_and_prints_no_warning(project):
    opening = project.opening(project.run / "checkpoints/best.ckpt")
    commands = [project.fit("--trainer.max_epochs=2"), ["validate", *opening], ["test", *opening]]
    commands.append(["predict", *opening, f"--input={project.input}", "--trainer.limit_predict_batches=1"])
    [done] = run_forked(run_in_bfloat16, commands, environments=[{BLANK: 1}])
    assert done.status == 0, done.err
    assert "Warning" not in done.err
    assert "site-packages" not in done.err


def test_predictions_are_the_same_without_their_explanations(nsai, project, trained):
    full, bare = (
        nsai("predict", *trained, f"--input={project.input}", f"--explain={on}").records for on in (True, False)
    )
    assert all(record["explanation"] for record in full)
    assert bare == [record | {"explanation": None} for record in full]
