"""Reads a rule file, and reports every problem in it at once."""

import logging
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from nsai.errors import UserError, suggestion
from nsai.io.documents import Document, Place, read_document
from nsai.rules.language.checks import NOT_A_VARIABLE, Finding, reference_errors, structure_findings
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Constraint, Exclusive, Fact, Rule, RuleFile

Entry = TypeVar("Entry", bound=BaseModel)

log = logging.getLogger(__name__)

_NOTES_SHOWN = 5
# The lists of a file, with what messages call an entry of each.
_SECTIONS = {"facts": "fact", "rules": "rule", "exclusive": "group", "constraints": "constraint"}


class Report(NamedTuple):
    """The result of checking a rule file. Each message names the file and the line."""

    rules: RuleBase | None  # None if there is any error
    errors: list[str]
    notes: list[str]


def shipped_rules() -> dict[str, Path]:
    """Map the name of each rule file that comes with nsai to its path."""
    folder = Path(str(files("nsai.configs")), "rules", "files")
    return {path.stem: path for path in sorted(folder.glob("*.yml"))}


def load_rules(source: str | Path | Mapping[str, Any], encoding: str | None = None) -> RuleBase:
    """Read and check rules. Notes about a file, such as on an unused fact, are logged as a warning.

    Args:
        source: The path of a YAML or JSON file, or the same content as a dict.
        encoding: That of a file which is not in UTF-8 and has no byte-order mark.

    Returns:
        The checked rules.

    Raises:
        UserError: If the rules have errors. The message lists them all.
    """
    report = check_rules(source, encoding)
    if report.rules is None:
        raise UserError("\n".join(report.errors))
    if report.notes and not isinstance(source, Mapping):
        message = "\n".join(report.notes[:_NOTES_SHOWN])
        if len(report.notes) > _NOTES_SHOWN:
            message += f" `nsai rules check` lists all {len(report.notes)} notes."
        log.warning(message)
    return report.rules


def check_rules(source: str | Path | Mapping[str, Any], encoding: str | None = None) -> Report:
    """Check a rule file, or the same content as a dict, and return every error and note.

    The check goes on past an error, with whatever is still sound. Only a file that cannot be read or parsed at all
    raises `UserError`.
    """
    document = Document(dict(source)) if isinstance(source, Mapping) else read_document(Path(source), encoding=encoding)
    origin = "The rules" if isinstance(source, Mapping) else str(source)
    content = document.content
    if not isinstance(content, dict):
        return Report(None, [f"{origin} must hold a `facts:` list and a `rules:` list."], [])

    # The top level is validated with its lists emptied, and then each entry by itself.
    findings: list[Finding] = []
    lists = {section: content[section] for section in _SECTIONS if isinstance(content.get(section), list)}
    _validate(RuleFile, content | {section: [] for section in lists}, (), findings)
    facts = _validate_section(Fact, "facts", lists, findings)
    rules = _validate_section(Rule, "rules", lists, findings)
    groups = _validate_section(Exclusive, "exclusive", lists, findings)
    constraints = _validate_section(Constraint, "constraints", lists, findings)
    findings += reference_errors(facts, rules, groups, constraints)

    base = _sound_part(facts, rules, groups, constraints)
    has_every_rule = len(base.rules) == len(lists.get("rules", []))
    positions = {"facts": _positions(facts), "rules": _positions(rules), "exclusive": _positions(groups)}
    for name, finding in structure_findings(base):
        if finding.is_error or has_every_rule:  # a note about rules with some left out would mislead
            section = str(finding.place[0])
            findings.append(finding._replace(place=(section, positions[section][name])))

    errors, notes = _messages(findings, document, origin)
    notes.sort(key=lambda note: not note.endswith(NOT_A_VARIABLE))  # it explains others, and a load shows only a few
    return Report(None if errors else base, errors, notes)


def _validate_section(
    model: type[Entry], section: str, lists: Mapping[str, list[Any]], findings: list[Finding]
) -> dict[int, Entry]:
    """Validate the entries of one list, and return those that can be used, by their positions in it."""
    entries = {}
    for position, item in enumerate(lists.get(section, [])):
        entry = _validate(model, item, (section, position), findings)
        if entry is not None:
            entries[position] = entry
    return entries


def _validate(model: type[Entry], item: Any, place: Place, findings: list[Finding]) -> Entry | None:
    """Validate one entry, and append its problems to ``findings``.

    Returns:
        The entry without its faulty keys, so that the rest of it is still checked, or ``None`` if it needs them.
    """
    try:
        return model.model_validate(item)
    except ValidationError as invalid:
        errors = invalid.errors()
    findings += [Finding((*place, *error["loc"]), _reword(error, model, item)) for error in errors]
    if not isinstance(item, dict):
        return None
    faulty_keys = {error["loc"][0] for error in errors if error["loc"]}
    try:
        return model.model_validate({key: value for key, value in item.items() if key not in faulty_keys})
    except ValidationError:
        return None


def _reword(error: Mapping[str, Any], model: type[BaseModel], item: Any) -> str:
    """Put one of pydantic's errors in the terms of a rule file."""
    key = error["loc"][0] if error["loc"] else None
    if error["type"] == "extra_forbidden":
        # YAML reads `{weight: 0,5}` as a weight of 0 and a key 5.
        hint = " Write decimals with a point." if str(key).isdigit() else suggestion(str(key), model.model_fields)
        return f"unknown key {key!r}.{hint}"
    if error["type"] == "too_short":
        return f"`{key}` has too few entries."
    if error["type"] == "missing":
        return f"`{key}` is missing."
    if key is None:
        return f"expected keys such as `id:`, not {str(item)[:40]!r}."
    _, _, requirement = error["msg"].partition(" ")  # the "should be ..." of "Input should be ..."
    return f"`{key}` {requirement}, not {str(error['input'])[:40]!r}."


def _sound_part(
    facts: Mapping[int, Fact],
    rules: Mapping[int, Rule],
    groups: Mapping[int, Exclusive],
    constraints: Mapping[int, Constraint],
) -> RuleBase:
    """Make a rule base without the entries that name unknown facts, so that its structure can be checked."""
    facts_by_id = {fact.id: fact for fact in facts.values()}
    known = facts_by_id.keys()
    sound_rules = [rule for rule in rules.values() if known >= {rule.conclusion, *(fact for fact, _ in rule.literals)}]
    sound_groups = [group for group in groups.values() if known >= set(group.facts)]
    sound_constraints = [each for each in constraints.values() if known >= {fact for fact, _ in each.literals}]
    return RuleBase(
        RuleFile(
            facts=list(facts_by_id.values()), rules=sound_rules, exclusive=sound_groups, constraints=sound_constraints
        )
    )


def _positions(entries: Mapping[int, Fact | Rule | Exclusive]) -> dict[str, int]:
    return {entry.id: position for position, entry in entries.items()}


def _messages(findings: list[Finding], document: Document, origin: str) -> tuple[list[str], list[str]]:
    """Write out the errors and the notes, each in the order of their lines."""
    located = [
        (document.line(place) or 0, _subject(document.content, place) + message, is_error)
        for place, message, is_error in findings
    ]
    located += [(line, f"the key {key!r} stands twice. Keep one.", True) for key, line in document.repeated]
    errors, notes = [], []
    for line, text, is_error in sorted(located):
        message = f"{origin}, line {line}: {text}" if line else f"{origin}: {text}"
        if is_error:
            errors.append(message)
        else:
            notes.append(message)
    return errors, notes


def _subject(content: dict[str, Any], place: Place) -> str:
    """Name the entry at a place, as ``"rule 'flu': "``, or as ``"rule 3: "`` if it has no id."""
    if len(place) < 2 or place[0] not in _SECTIONS:
        return ""
    section, position = str(place[0]), int(place[1])
    item = content[section][position]
    name = item.get("id") if isinstance(item, dict) else item
    label = repr(name) if isinstance(name, str) else position + 1
    return f"{_SECTIONS[section]} {label}: "
