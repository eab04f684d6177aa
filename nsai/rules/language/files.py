"""Reading a rule file, with every problem in it reported at once."""

import logging
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from nsai.errors import UserError, suggestion
from nsai.io.documents import Document, Place, read_document
from nsai.rules.language.checks import Finding, reference_errors, structure_findings
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Exclusive, Fact, Rule, RuleFile

Entry = TypeVar("Entry", bound=BaseModel)

log = logging.getLogger(__name__)

_NOTES_SHOWN = 5
_SECTIONS = {"facts": "fact", "rules": "rule", "exclusive": "group"}


class Report(NamedTuple):
    rules: RuleBase | None  # where there is no error
    errors: list[str]
    notes: list[str]


def shipped_rules() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("nsai.configs")), "rules", "files").glob("*.yml"))}


def load_rules(source: str | Path | Mapping[str, Any]) -> RuleBase:
    """From a YAML or JSON file, or from the same content as a dict. Raises `UserError` with every error."""
    report = check_rules(source)
    if report.rules is None:
        raise UserError("\n".join(report.errors))
    if report.notes and not isinstance(source, Mapping):
        more = f" `nsai rules check` lists all {len(report.notes)} notes." * (len(report.notes) > _NOTES_SHOWN)
        log.warning("\n".join(report.notes[:_NOTES_SHOWN]) + more)
    return report.rules


def check_rules(source: str | Path | Mapping[str, Any]) -> Report:
    document = Document(dict(source)) if isinstance(source, Mapping) else read_document(Path(source))
    origin = "The rules" if isinstance(source, Mapping) else str(source)
    content = document.content
    if not isinstance(content, dict):
        return Report(None, [f"{origin} must hold a `facts:` list and a `rules:` list."], [])

    findings: list[Finding] = []
    listed = {key: content[key] for key in _SECTIONS if isinstance(content.get(key), list)}
    _salvaged(RuleFile, content | {key: [] for key in listed}, (), findings)

    def entries(section: str, kind: type[Entry]) -> dict[int, Entry]:
        read = ((n, _salvaged(kind, item, (section, n), findings)) for n, item in enumerate(listed.get(section, [])))
        return {position: entry for position, entry in read if entry}

    facts, rules, groups = entries("facts", Fact), entries("rules", Rule), entries("exclusive", Exclusive)
    findings += reference_errors(facts, rules, groups)

    # The structure of what is sound can still be checked.
    sound = {fact.id: fact for fact in facts.values()}
    base = RuleBase(
        RuleFile(
            facts=list(sound.values()),
            rules=[
                rule for rule in rules.values() if sound.keys() >= {rule.conclusion, *(p.fact for p in rule.literals)}
            ],
            exclusive=[group for group in groups.values() if sound.keys() >= set(group.facts)],
        )
    )
    sections: dict[str | int, Mapping[int, Fact | Rule | Exclusive]] = {
        "facts": facts,
        "rules": rules,
        "exclusive": groups,
    }
    positions = {key: {entry.id: n for n, entry in section.items()} for key, section in sections.items()}
    whole = len(base.rules) == len(listed.get("rules", []))
    for name, finding in structure_findings(base):
        if finding.is_error or whole:  # a note about rules with some left out would mislead
            findings.append(finding._replace(place=(finding.place[0], positions[finding.place[0]][name])))

    lines = [
        (document.line(place) or 0, _subject(content, place) + message, error) for place, message, error in findings
    ]
    lines += [(line, f"the key {key!r} stands twice. Keep one.", True) for key, line in document.repeated]
    said = [(f"{origin}{f', line {line}' if line else ''}: {text}", error) for line, text, error in sorted(lines)]
    errors = [text for text, error in said if error]
    return Report(None if errors else base, errors, [text for text, error in said if not error])


def _salvaged(kind: type[Entry], item: Any, place: Place, findings: list[Finding]) -> Entry | None:
    """The entry without its faulty keys, if it can do without them, so that the rest of it is still checked."""
    try:
        return kind.model_validate(item)
    except ValidationError as invalid:
        errors = invalid.errors()
    for error in errors:
        key = error["loc"][0] if error["loc"] else None
        if error["type"] == "extra_forbidden":
            hint = " Write decimals with a point." if str(key).isdigit() else suggestion(str(key), kind.model_fields)
            message = f"unknown key {key!r}.{hint}"
        elif error["type"] == "too_short":
            message = f"`{key}` has too few entries."
        elif error["type"] == "missing":
            message = f"`{key}` is missing."
        elif key is None:
            message = f"expected keys such as `id:`, not {str(item)[:40]!r}."
        else:
            message = f"`{key}` {error['msg'].partition(' ')[2]}, not {str(error['input'])[:40]!r}."
        findings.append(Finding((*place, *error["loc"]), message))
    faulty = {error["loc"][0] for error in errors if error["loc"]}
    try:
        return (
            kind.model_validate({key: item[key] for key in item if key not in faulty})
            if isinstance(item, dict)
            else None
        )
    except ValidationError:
        return None


def _subject(content: dict[str, Any], place: Place) -> str:
    if len(place) < 2 or place[0] not in _SECTIONS:
        return ""
    item = content[str(place[0])][place[1]]
    name = item.get("id") if isinstance(item, dict) else item
    return f"{_SECTIONS[str(place[0])]} {repr(name) if isinstance(name, str) else int(place[1]) + 1}: "
