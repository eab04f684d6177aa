"""Lightning's argument parser, with nsai's ways of reading a config and of refusing one."""

import contextlib
import os
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import Namespace
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser

from nsai.cli.configs import shipped
from nsai.errors import UserError
from nsai.io.text import read_text

# A stored setting must mean the same file from any working folder.
register_type(Path, deserializer=lambda path: Path(path).expanduser().absolute(), type_check=isinstance)


class Parser(LightningArgumentParser):
    def parse_path(self, path: str | os.PathLike[str], *arguments: Any, **options: Any) -> Namespace:
        """Paths in a user's config count from its folder, and those in a shipped one from the working folder."""
        file = Path(path)
        text = read_text(file)
        try:
            with contextlib.chdir(Path() if file in shipped().values() else file.parent):
                return self.parse_string(text, file.name, *arguments, **options)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(message)
