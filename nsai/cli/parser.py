"""Lightning's argument parser, with nsai's way of reading values and configs, and of reporting a wrong setting."""

import argparse
import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from jsonargparse import Namespace, set_dumper, set_loader
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser

from nsai.cli.configs import shipped
from nsai.cli.refusals import GivenValue, explain
from nsai.cli.settings import as_text, read_config, read_value
from nsai.errors import UserError

_PARSER_MODE = "nsai"


def _absolute_path(text: str) -> Path:
    """A stored setting must mean the same file from any working folder."""
    if "://" in text:  # A setting that takes `str | Path`, as Lightning's folders do, then keeps the URL as text.
        raise ValueError(f"{text} is a URL, and this setting takes a local path")
    return Path(text).expanduser().absolute()


def _device(name: str) -> torch.device:
    if not isinstance(name, str):  # A setting that also takes the index of a device then keeps the number.
        raise TypeError(f"{name} is not the name of a device, such as cpu or cuda:0")
    return torch.device(name)


def _without_named_classes(config: dict[str, Any], arguments: Collection[str]) -> dict[str, Any]:
    """Drop those of the model's arguments that are only a name, such as a template's ``knowledge.Knowledge``."""
    match config:
        case {"model": {"init_args": dict() as given}}:
            for name in arguments:
                if isinstance(given.get(name), str):
                    del given[name]
    return config


set_loader(_PARSER_MODE, read_value, exceptions=(yaml.YAMLError,))
set_dumper("yaml", as_text)
register_type(Path, deserializer=_absolute_path, type_check=isinstance)
register_type(torch.device, deserializer=_device, deserializer_exceptions=(TypeError, RuntimeError))


class Parser(LightningArgumentParser):
    """A parser that reads flags as configs are read, and raises a `UserError` that names a wrong setting.

    jsonargparse makes one of these for the command, and a further one for each class that a setting names.

    Attributes:
        replaced: The model's arguments that a flag sets. A class that a config names for one is never imported.
    """

    replaced: Collection[str] = ()
    _given: GivenValue | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["parser_mode"] = _PARSER_MODE
        super().__init__(*arguments, **options)

    def parse_path(self, path: str | os.PathLike[str], *arguments: Any, **options: Any) -> Namespace:
        """Parse a config. Paths in a user's config count from its folder, and in a shipped one from the working one."""
        file = Path(path)
        text = as_text(_without_named_classes(read_config(file), self.replaced))
        folder = Path() if file in shipped().values() else file.parent
        try:
            with contextlib.chdir(folder):
                return self.parse_string(text, file.name, *arguments, **options)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise a short explanation, in place of printing the usage and exiting."""
        raise explain(message, ex, self._given)

    # jsonargparse's errors do not carry the setting or its value. Every flag passes through the first of these two
    # methods just before it is checked, and every entry of a config passes through the second.

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        value = super()._get_values(action, arg_strings)
        self._given = GivenValue(self, action, value)
        return value

    def _check_value_key(self, action: argparse.Action, value: Any, *arguments: Any, **options: Any) -> Any:
        self._given = GivenValue(self, action, value)
        return super()._check_value_key(action, value, *arguments, **options)
