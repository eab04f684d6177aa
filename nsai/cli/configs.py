"""Finding the configs that ship with nsai, and the ``nsai configs`` command that lists them."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from nsai.cli.streams import CommandParser
from nsai.errors import UserError, suggestion


def shipped() -> dict[str, Path]:
    """Return the file of each shipped config by its name, such as ``abduction/digits_sum``."""
    folder = Path(str(files("nsai.configs")))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.yaml"))}


def find_config(name: str) -> Path:
    """Return the file that ``--config NAME`` means. A file of the user's comes before a shipped config."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    configs = shipped()
    stem = name.removesuffix(".yaml")
    if stem in configs:
        return configs[stem]
    raise UserError(f"{name} is neither a file nor a shipped config.{suggestion(stem, configs)} See `nsai configs`.")


def run(arguments: Sequence[str]) -> None:
    """List the shipped configs, each with the comment on its first line, or print the one that is named."""
    parser = CommandParser("nsai configs", description="List the shipped configs, or print one.")
    parser.add_argument("name", nargs="?", help="the config to print, such as abduction/custom")
    if name := parser.parse_args(arguments).name:
        print(find_config(name).read_text(encoding="utf-8"), end="")
        return
    configs = shipped()
    width = max(map(len, configs)) + 2
    for name, path in configs.items():
        description = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:<{width}}{description}")
