"""Write docs/api.md from the ``__all__`` of each of nsai's packages. griffe reads the source without importing it."""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
# The manual imports from these modules by name. Without an `__all__`, one exports every class and function.
PUBLIC_MODULES = {
    "nsai.abduction.tasks",
    "nsai.datamodules.augmentation",
    "nsai.errors",
    "nsai.prediction",
    "nsai.proofs.batches",
    "nsai.proofs.entailer",
    "nsai.proofs.examples",
    "nsai.proofs.metrics",
    "nsai.ratios",
    "nsai.rules.cases",
    "nsai.rules.settings",
    "nsai.rules.trees",
    "nsai.spec",
}

INTRODUCTION = """# API reference

These names are nsai's public Python API. `make docs` generates this page from the docstrings, so edit those.
A class lists the documented members that it defines itself; its bases have the rest."""


def public_api(module: griffe.Module) -> Iterator[tuple[griffe.Module, dict[str, griffe.Object]]]:
    """Yield each package or module that has public names, with the object that each name stands for."""
    if module.exports and (module.is_init_module or module.path in PUBLIC_MODULES):
        members = [module.members[name] for name in sorted(map(str, module.exports))]
        yield module, {member.name: member.final_target if member.is_alias else member for member in members}
    elif module.path in PUBLIC_MODULES:
        yield module, {member.name: member for member in _own_members(module) if not member.is_attribute}
    for name in sorted(module.members):
        member = module.members[name]
        if not member.is_alias and member.is_module:
            yield from public_api(member)


def render(package: griffe.Module) -> str:
    """Return the whole page as Markdown."""
    api = list(public_api(package))
    contents = "\n".join(f"- [`{module.path}`](#{module.path.replace('.', '')})" for module, _ in api)
    blocks = [INTRODUCTION, contents]
    for module, members in api:
        blocks += [f"## `{module.path}`", *_docstring(module)]
        for name, member in members.items():
            blocks += [f"### `{name}`", *_describe(member)]
    return "\n\n".join(blocks) + "\n"


def undocumented(package: griffe.Module) -> list[str]:
    """Return the public names that have no docstring."""
    return [
        f"{module.path}.{name}"
        for module, members in public_api(package)
        for name, member in members.items()
        if not member.has_docstring
    ]


def _own_members(parent: griffe.Object) -> list[griffe.Object]:
    return [member for name, member in parent.members.items() if not member.is_alias and not name.startswith("_")]


def _describe(member: griffe.Object) -> list[str]:
    # The fence is not marked as Python, because the manual's Python blocks are run as tests.
    blocks = [f"```text\n{_signature(member)}\n```", *_docstring(member)]
    if member.is_class:
        if "__init__" in member.members:
            blocks += _docstring(member["__init__"])
        for child in _own_members(member):
            if child.has_docstring:
                blocks += [f"#### `{member.name}.{child.name}`", *_describe(child)]
    return blocks


def _signature(member: griffe.Object) -> str:
    if member.is_function:
        return _wrapped(member.signature())
    if member.is_attribute:
        return f"{member.name}: {member.annotation}" if member.annotation else f"{member.name} = {member.value}"
    bases = f"({', '.join(map(str, member.bases))})" if member.bases else ""
    if "__init__" in member.all_members:
        body = [_wrapped(member.signature())]
    else:  # such as a NamedTuple or a TypedDict
        body = [_signature(field) for field in _own_members(member) if field.is_attribute and field.annotation]
    return "\n".join([f"class {member.name}{bases}", *(textwrap.indent(line, "    ") for line in body)])


def _wrapped(signature: str) -> str:
    return textwrap.fill(signature, 110, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def _docstring(member: griffe.Object) -> list[str]:
    """Return a Google-style docstring as Markdown blocks, with sections such as ``Args:`` as lists."""
    if member.docstring is None:
        return []
    blocks = []
    # Otherwise griffe would take the words before a colon under `Returns:` for a type, and drop them.
    text = re.sub(r"^(Returns|Yields):\n +", r"\g<0>: ", member.docstring.value, flags=re.MULTILINE)
    docstring = griffe.Docstring(text, parent=member)
    for section in docstring.parse("google", warnings=False, returns_multiple_items=False):
        title = f"**{section.title or section.kind.value.capitalize()}**"
        if section.kind is griffe.DocstringSectionKind.text:
            blocks.append(section.value)
        elif section.kind is griffe.DocstringSectionKind.examples:
            blocks += [title, *(textwrap.indent(text, "    ") for _, text in section.value)]
        elif isinstance(section.value, list):
            blocks += [title, "\n".join(_list_item(section, item) for item in section.value)]
        else:  # a note, a warning or the like
            blocks += [title, section.value.description]
    return blocks


def _list_item(section: griffe.DocstringSection, item: griffe.DocstringElement) -> str:
    name = item.annotation if section.kind is griffe.DocstringSectionKind.raises else getattr(item, "name", "")
    description = item.description.replace("\n", "\n  ")
    return f"- `{name}`: {description}" if name else f"- {description}"


def main(arguments: list[str], root: Path = ROOT) -> None:
    """Write or check the page. Exits with a message if it is stale, or if a public name has no docstring."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is stale")
    check_only = parser.parse_args(arguments).check

    package = griffe.load("nsai", search_paths=[root], allow_inspection=False, try_relative_path=False)
    page = root / "docs" / "api.md"
    text = render(package)
    problems = [f"{name} has no docstring." for name in undocumented(package)]
    if not check_only:
        page.write_text(text, encoding="utf-8")
    elif not page.exists() or page.read_text(encoding="utf-8") != text:
        problems.append("docs/api.md is stale. Run `make docs`.")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main(sys.argv[1:])
