"""Reading the user's own problems and facts."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from nsai.errors import UserError, require, suggestion
from nsai.io.items import Items, as_python
from nsai.io.text import read_json_lines, read_lines
from nsai.proofs.scoring.official import HYPOTHESIS, as_reference
from nsai.proofs.trees import Facts, Problem, Step, needed_steps

LONGEST_SENTENCE = 1000  # characters
MOST_FACTS = 1_000_000
MOST_STEPS = 100
_LIST_MARKER = re.compile(r"^\s*([-*•]|\d+[.)])\s+")
_CAUSES = {"missing": "is missing", "list_type": 'must be a list, as in ["a", "b"]', "string_type": "must be a text"}


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, entry: Any) -> Any:
        """Other keys are the user's own, unless one looks like a slip for a key that is missing."""
        if not isinstance(entry, dict):
            return entry
        entry = {key.strip().casefold(): value for key, value in entry.items() if value is not None}
        missing = cls.model_fields.keys() - entry.keys() - {"id"}
        for key in entry.keys() - cls.model_fields.keys():
            if hint := suggestion(key, missing, likeness=0.8):
                raise UserError(f"unknown key {key!r}.{hint}")
        return entry


class _StepEntry(_Entry):
    premises: list[str] = Field(min_length=1)
    id: str | None = None
    conclusion: str | None = None


class _ProblemEntry(_Entry):
    id: int | str | None = None
    hypothesis: str
    sentences: dict[str, str] | None = Field(None, min_length=1, max_length=MOST_FACTS)
    steps: list[_StepEntry] = Field([], max_length=MOST_STEPS)

    @field_validator("sentences", mode="before")
    @classmethod
    def _numbered(cls, sentences: Any) -> Any:
        require(
            isinstance(sentences, list | dict), "`sentences` must be a list of texts, or an object of ids and texts."
        )
        return {f"sent{n}": text for n, text in enumerate(sentences, 1)} if isinstance(sentences, list) else sentences


def read_facts(path: Path, encoding: str | None = None) -> Facts:
    """Read a text file with one fact per line. A fact's id is ``line`` and its line number."""
    facts = {f"line{number}": text for number, text in _sentences_of(path, encoding)}
    require(bool(facts), f"{path} holds no facts. Write one a line.")
    return Facts(facts)


def read_problems(
    path: Path, facts: Callable[[], Facts | None] = lambda: None, encoding: str | None = None, proved: bool = False
) -> Iterator[Problem]:
    """Read problems from JSON Lines, or from a ``.txt`` file with one hypothesis per line.

    Args:
        facts: Gives those of the problems that have no sentences of their own. It is called at most once.
        proved: Whether each must have its steps. Otherwise they are not read.
    """
    require(not path.is_dir(), f"{path} is a folder. Name a .jsonl file.")
    require(
        path.suffix.casefold() not in {".csv", ".tsv", ".xlsx", ".parquet"},
        f"{path} is a table. Write a problem a line in a .jsonl file, or a hypothesis a line in a .txt file.",
    )
    if path.suffix.casefold() == ".txt":
        records: Any = ((number, {HYPOTHESIS: text}) for number, text in _sentences_of(path, encoding))
    else:
        records = read_json_lines(path, encoding)
    number, shared = 0, functools.cache(facts)
    for number, record in records:
        try:
            yield problem_of(record, number, shared, proved)
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    require(number > 0, f"{path} holds no hypotheses.")


def problem_of(record: Mapping[str, Any], number: int, facts: Callable[[], Facts | None], proved: bool) -> Problem:
    """Check one record, as a line of a file has it. ``number`` is its id unless it has one; see `read_problems`."""
    if isinstance(record.get("prediction"), dict):  # a tree from `predict`, perhaps corrected
        record = {"id": record.get("id"), **record["prediction"]}
    try:
        return _problem(_ProblemEntry.model_validate(record), number, facts, proved)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = " ".join(str(part + 1) if isinstance(part, int) else part for part in error["loc"])
        cause = _CAUSES.get(error["type"], f"is not right: {error['msg']}")
        raise UserError(f"`{place}` {cause}.") from None


def problems_of_items(items: Items, proved: bool, first: int = 0) -> list[Problem]:
    """Read a batch of a ``Dataset``'s items, which have the keys of a file's lines. ``first`` items came before."""
    problems = []
    for name, item in zip(items.names(first), items.rows(), strict=True):
        try:
            problems.append(problem_of(as_python(item) | {"id": name}, first, lambda: None, proved))
        except UserError as error:
            raise UserError(f"The Dataset's item {name!r}: {error}") from None
    return problems


def _sentences_of(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        require(number <= MOST_FACTS, f"{path} has more than {MOST_FACTS:,} lines, which is the limit.")
        require(
            not line.lstrip().startswith(('{"', '["')),
            f"{path}, line {number}: this is JSON, where a plain sentence a line is expected.",
        )
        if any(map(str.isalnum, line)) and not line.lstrip().startswith("# "):
            yield number, _sentence(_LIST_MARKER.sub("", line), f"{path}, line {number}: the sentence")


def _tidied(text: str) -> str:
    """Make a sentence the same however it is spaced, and however its accents are encoded."""
    text = text.encode(errors="replace").decode()  # tokenizers refuse half of a surrogate pair
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _sentence(text: str, name: str) -> str:
    text = _tidied(text)
    require(bool(text), f"{name} is empty.")
    require(
        len(text) <= LONGEST_SENTENCE,
        f"{name} has {len(text):,} characters, and the limit is {LONGEST_SENTENCE:,}. Split it into single facts.",
    )
    return text


def _problem(entry: _ProblemEntry, number: int, shared: Callable[[], Facts | None], proved: bool) -> Problem:
    hypothesis = _sentence(entry.hypothesis, "the hypothesis")
    own = {name: _sentence(text, f"the sentence {name!r}") for name, text in (entry.sentences or {}).items()}
    if (facts := Facts(own) if own else shared()) is None:
        raise UserError("there are no `sentences` to prove it from. Add them, or name a file with --data.facts.")
    name = number if entry.id is None else entry.id
    if not proved:
        return Problem(name, hypothesis, facts)
    require(bool(entry.steps), "there are no `steps`, which training and scoring need.")
    steps = _steps(entry.steps, hypothesis, facts)
    return Problem(name, hypothesis, facts, steps, as_reference(steps, facts))


def _steps(entries: list[_StepEntry], hypothesis: str, facts: Facts) -> tuple[Step, ...]:
    derived: dict[str, str] = {}
    steps: list[Step] = []
    for number, entry in enumerate(entries, start=1):
        premises = tuple({_premise(name, number, derived, facts): None for name in entry.premises})
        if number < len(entries):
            conclusion = _sentence(entry.conclusion or "", f"step {number}'s `conclusion`")
            require(conclusion != hypothesis, f"step {number} concludes the hypothesis, so it must be the last.")
        else:
            said = _tidied(entry.conclusion or HYPOTHESIS).casefold().removesuffix(".")
            require(
                said in {HYPOTHESIS, hypothesis.casefold().removesuffix(".")},
                "the last step must conclude the hypothesis. Leave out its `conclusion`, or add a step.",
            )
            conclusion = hypothesis
        name = entry.id or f"int{number}"
        require(
            name not in derived and name not in facts.by_id, f"step {number}'s id {name!r} is taken. Give it another."
        )
        derived[name] = conclusion
        steps.append(Step(premises, conclusion))
    if unused := set(range(len(steps))) - set(needed_steps(steps)):
        raise UserError(f"no later step uses step {min(unused) + 1}'s conclusion. Use it, or remove the step.")
    return tuple(steps)


def _premise(name: str, step: int, derived: Mapping[str, str], facts: Facts) -> str:
    text = derived.get(name) or facts.by_id.get(name) or _tidied(name)
    if text not in facts.id_of and text not in derived.values():
        hint = suggestion(name, [*derived.values(), *facts.texts[:2000]]) or (
            f" Name one by its text, or by its id: the first is {next(iter(facts.by_id))!r}."
        )
        raise UserError(f"step {step}'s premise {name!r} is neither a sentence nor an earlier conclusion.{hint}")
    return text
