"""Building objects from a checkpoint's settings, without importing code that only the checkpoint names."""

import copy
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from jsonargparse import ArgumentError, ArgumentParser, set_parsing_settings
from jsonargparse._common import parsing_settings  # nsai's only private import: the public setter cannot be undone

from nsai.errors import UserError, require

T = TypeVar("T")
TRUSTED = ("nsai", "torch.nn", "torch.optim", "lightning.pytorch")


def foreign_classes(config: Any) -> set[str]:
    """The classes in a config that are not nsai's, torch's or Lightning's."""
    if isinstance(config, list):
        return set().union(*map(foreign_classes, config))
    if not isinstance(config, dict):
        return set()
    name = config.get("class_path")
    foreign = isinstance(name, str) and not name.startswith(tuple(f"{package}." for package in TRUSTED))
    return foreign_classes(list(config.values())) | ({str(name)} if foreign else set())


@contextmanager
def only_trusted_imports(also: Iterable[str] = ()) -> Iterator[None]:
    """Let jsonargparse import nothing but the trusted packages and the names in ``also``."""
    before = copy.copy(parsing_settings)
    set_parsing_settings(
        import_path_denylist=["*"],
        import_path_allowlist=[*TRUSTED, *also],
        instantiate_subclass_spec_in_any=False,
    )
    try:
        yield
    finally:
        parsing_settings.update(before)


def class_name(setting: Any) -> str:
    """Without its module, from a config's dotted name or its section with a ``class_path``."""
    return str(setting.get("class_path", "") if isinstance(setting, Mapping) else setting).rpartition(".")[2]


def require_kind(kind: type, stored: Mapping[str, Any], origin: object) -> None:
    name = class_name(stored) or kind.__name__
    require(name in {base.__name__ for base in kind.__mro__}, f"{origin} is of the class {name}, not {kind.__name__}.")


def rebuilt(kind: type[T], stored: Mapping[str, Any], given: Mapping[str, Any], origin: object) -> T:
    """An object from a section of a stored config, whose ``init_args`` give way to the ``given`` arguments."""
    require_kind(kind, stored, origin)
    arguments = {name: value for name, value in stored.get("init_args", {}).items() if name not in given}
    parameters = inspect.signature(kind).parameters.values()
    required = [one.name for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    lacking = [name for name in required if name not in {*arguments, *given}]
    lacking += [name for name, value in arguments.items() if foreign_classes(value)]
    passed = ", ".join(f"{name}=..." for name in lacking)
    require(
        not lacking,
        f"{origin} does not describe objects of your own classes, or those made in Python. Pass them: {passed}.",
    )

    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, "it", skip=set(given), instantiate=False)
    try:
        with only_trusted_imports():
            built = parser.instantiate(parser.parse_object({"it": arguments}))
    except ArgumentError as error:
        raise UserError(f"{origin} holds settings that {kind.__name__} does not take. {error}") from None
    return kind(**vars(built.it), **given)
