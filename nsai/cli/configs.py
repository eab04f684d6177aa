"""The shipped configs, and ``nsai configs``."""

import argparse
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from nsai.errors import UserError, suggestion


def shipped() -> dict[str, Path]:
    folder = Path(str(files("nsai.configs")))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.yaml"))}


def find_config(name: str) -> Path:
    """A file of the user's, or else a shipped config."""
    path, configs = Path(name).expanduser(), shipped()
    if path.is_file():
        return path
    if (stem := name.removesuffix(".yaml")) in configs:
        return configs[stem]
    raise UserError(f"{name} is neither a file nor a shipped config.{suggestion(stem, configs)} See `nsai configs`.")


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("nsai configs", description="List the shipped configs, or print one.")
    parser.add_argument("name", nargs="?", help="the config to print, such as abduction/custom")
    if name := parser.parse_args(arguments).name:
        print(find_config(name).read_text(encoding="utf-8"), end="")
        return
    configs = shipped()
    width = max(map(len, configs)) + 2
    for name, path in configs.items():
        description = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:<{width}}{description}")
