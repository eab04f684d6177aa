"""Lightning's argument parser, with nsai's ways of reading a config and of refusing one."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import Namespace
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser

from nsai.cli.configs import shipped
from nsai.cli.settings import as_text, read_config
from nsai.errors import UserError, sentence

_KEY = re.compile(r'Parser key "([^"]+)":')
_CLASS = re.compile(r"<class '(?:[\w.]+\.)?(\w+)'>")
_MISSING = re.compile(r"the following arguments are required: (fit|validate|test|predict)\.(.+)")
_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|Expected a path but"
)

_HINTS = {
    "No module named": "Put the module beside the config, or name its folder with --import_from.",
    "is abstract": "Put a class's arguments under `init_args`, and check the spelling of its methods.",
    "mapping values are not allowed": "Name a class as module.Class, not by its file.",
    r"Expected a str\. Got value: ([\d.]+|True|False)": "Put quotes around it.",
    r"Expected a float\. Got value: \d+,\d": "Write decimals with a point.",
    "Expected a Sequence": "Write a list in brackets, as in [a,b].",
    "^(?!.*Got value).*is not accepted|not accept option|unrecognized arg": "See the options with --print_config.",
}

# A stored setting must mean the same file from any working folder.
register_type(Path, deserializer=lambda path: Path(path).expanduser().absolute(), type_check=isinstance)


class Parser(LightningArgumentParser):
    def parse_path(self, path: str | os.PathLike[str], *arguments: Any, **options: Any) -> Namespace:
        """Paths in a user's config count from its folder, and those in a shipped one from the working folder."""
        file = Path(path)
        text = as_text(read_config(file))
        try:
            with contextlib.chdir(Path() if file in shipped().values() else file.parent):
                return self.parse_string(text, file.name, *arguments, **options)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(_plainly(message))


def _plainly(message: str) -> str:
    """jsonargparse's nested report as one line: the setting, then what is wrong with it."""
    if missing := _MISSING.fullmatch(message):
        command, names = missing.groups()
        return f"`nsai {command}` needs --{names.replace(f', {command}.', ' and --')}."
    keys = dict.fromkeys(_KEY.findall(message))
    lines = (line.strip().removeprefix("- ") for line in _KEY.sub("", message).splitlines())
    causes = dict.fromkeys(_CLASS.sub(r"\1", line) for line in lines if line and not _NOISE.match(line))
    setting = f"{'.'.join(keys)}: " if keys else ""
    said = f"{setting}{' '.join(causes)}"
    hints = [hint for sign, hint in _HINTS.items() if re.search(sign, said) and hint not in said]
    return " ".join([sentence(said), *hints]) if hints else said
