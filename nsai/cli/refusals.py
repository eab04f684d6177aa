"""Short messages for the settings that jsonargparse refuses.

jsonargparse wraps the error about a value once for each class and union that the value lies in, and its report shows
every layer. The message here has the setting's name and the innermost cause, found by following ``__cause__``.
"""

import argparse
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from nsai.errors import UserError, sentence

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a local path"}
_CLASS_KEYS = {"class_path", "init_args", "dict_kwargs", "prior_init_args"}
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


class GivenValue(NamedTuple):
    """The value that a parser is checking, and the action of the setting that it was given for."""

    parser: argparse.ArgumentParser
    action: argparse.Action
    value: Any


class RefusedSetting(UserError, TypeError):  # noqa: N818
    """A wrong setting. jsonargparse hands a TypeError on to the enclosing parser, which adds its part of the name."""

    def __init__(self, reason: str, names: Sequence[str] = (), parser: argparse.ArgumentParser | None = None) -> None:
        super().__init__(f"{'.'.join(names)}: {reason}" if names else reason)
        self.reason = reason
        self.names = names
        self.parser = parser


def explain(message: str, error: BaseException | None, given: GivenValue | None) -> BaseException:
    """Return the error to raise for a failure to parse.

    Args:
        message: jsonargparse's report.
        error: The exception behind the report. There is none for an unknown flag.
        given: The value that the parser checked last.

    Returns:
        A `RefusedSetting`, or the original exception if one of the user's modules failed while it was imported.
    """
    causes = _causes(error)
    if fault := next(filter(_arose_in_an_imported_module, causes), None):
        fault.__suppress_context__ = True  # which would be the errors that jsonargparse wrapped around it
        return fault
    if isinstance(error, RefusedSetting):
        return error
    if error is None or isinstance(error, KeyError):
        return RefusedSetting(f"{sentence(message)} See the options with --print_config.")
    if given is None or len(causes) == 1:  # It is not about a value, as when a required setting is missing.
        return RefusedSetting(sentence(message))

    name = given.action.dest
    inner = next((cause for cause in causes if isinstance(cause, RefusedSetting)), None)
    if inner is not None and inner.parser is given.parser:
        return inner
    if inner is not None and inner.names:
        return RefusedSetting(inner.reason, [name, *inner.names], given.parser)
    reason = _slip_in_naming_a_class(given.value) or (inner.reason if inner else _reason(given, causes))
    return RefusedSetting(reason, [name], given.parser)


def _causes(error: BaseException | None) -> list[BaseException]:
    """Return the error and its causes, from the outermost to the innermost."""
    causes = []
    while error is not None:
        causes.append(error)
        error = error.__cause__
    return causes


def _arose_in_an_imported_module(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error, SyntaxError) or any(frame.f_code.co_name == "<module>" for frame, _ in frames)


def _slip_in_naming_a_class(value: Any) -> str | None:
    """Recognise two common slips, for which the innermost cause would mislead."""
    if isinstance(value, str) and value.endswith(".py"):
        return f"{value} is a file. Name a class as module.Class."
    if isinstance(value, dict) and "class_path" in value and (strays := value.keys() - _CLASS_KEYS):
        return f"{min(map(str, strays))!r} stands beside `class_path`. Put a class's arguments under `init_args`."
    return None


def _reason(given: GivenValue, causes: list[BaseException]) -> str:
    """Say what is wrong with a value, and what to do about it where that is known."""
    innermost = causes[-1]
    if isinstance(innermost, ModuleNotFoundError):
        return f"{sentence(innermost)} Put the module beside the config, or name its folder with --import_from."
    types = _alternatives(getattr(given.action, "_typehint", None))
    if types and all(_type_name(kind) for kind in types):
        expected = " or ".join(map(_type_name, types))
        return f"expected {expected}, not {given.value!r}.{_advice(given.value, types)}"
    if len(types) > 1 and type(innermost) is ValueError and _is_meant_for_a_later_type(given.value, types[0]):
        return str(causes[1])  # Only a union's first type leaves a cause, but jsonargparse's report has them all.
    return sentence(innermost)


def _is_meant_for_a_later_type(value: Any, first_type: Any) -> bool:
    takes_list = get_origin(first_type) in (list, Sequence)
    if isinstance(value, dict):
        return takes_list or first_type in _TYPE_NAMES
    return isinstance(value, list) and not takes_list


def _alternatives(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, other than None."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [member for member in members if member not in (None, NoneType)]


def _type_name(kind: Any) -> str:
    """Describe a scalar type, or a list of scalars, in words. Any other type gets an empty string."""
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    if get_origin(kind) in (list, Sequence):
        items = [_type_name(item) for argument in get_args(kind) for item in _alternatives(argument)]
        return f"a list in which each item is {' or '.join(items)}" if items and all(items) else ""
    return _TYPE_NAMES.get(kind, "")


def _advice(value: Any, types: list[Any]) -> str:
    item_types = [item for kind in types if get_origin(kind) is not Literal for item in get_args(kind)]
    is_list = isinstance(value, list) or str(value).startswith("[")
    if item_types and not is_list:
        return " Write a list in brackets, as in [a,b]."
    if float in types and _DECIMAL_COMMA.fullmatch(str(value)):
        return " Write decimals with a point."
    if str in item_types or (str in types and isinstance(value, int | float)):
        return " Put quotes around text that looks like a number, true or false."
    return ""
