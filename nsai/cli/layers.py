"""A command's settings in their order of precedence: checkpoint < configs < flags."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nsai.cli.configs import find_config, shipped
from nsai.cli.optimizers import SECTIONS
from nsai.cli.outputs import run_folder_of
from nsai.cli.settings import as_text, read_config
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY, read_checkpoint
from nsai.io.text import assume_encoding
from nsai.io.trust import class_name, foreign_classes

_DOTTED_NAME = re.compile(r"(?<![\w.])(?!jsonargparse\.)[^\W\d]\w*(?:\.[^\W\d]\w*)+")
_ADDED_CALLBACK = re.compile(r"--trainer\.callbacks\+[= ](?:\w+\.)*(\w+)")
_MODEL_FLAG = re.compile(r"--model\.(?:init_args\.)?(\w+)(?:=[^{]*)?").fullmatch
# Where and on what a run took place is not part of the model.
_LOCAL = {"accelerator", "devices", "strategy", "num_nodes", "default_root_dir", "logger", "plugins", "profiler"}


class Layers:
    """Sorts a command's arguments, and lets Python find the user's own modules.

    Attributes:
        name: What to call the run.
        checkpoint: The ``--ckpt_path``, if any.
        import_folders: Where the user's modules may lie: beside their configs, and in the working folder.
        asked_for: The dotted names in the user's own configs and flags. A checkpoint may import no others.
        replaced: The model's arguments that a flag sets as a whole.
    """

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        parser = argparse.ArgumentParser(f"nsai {command}", add_help=False, allow_abbrev=False)
        parser.add_argument("-c", "--config", action="append", default=[])
        parser.add_argument("--ckpt_path")
        parser.add_argument("--import_from", action="append", default=[])
        parser.add_argument("--encoding")
        named, self._flags = parser.parse_known_args(arguments)
        assume_encoding(named.encoding)  # before the configs are read, since it may be theirs
        self._flags += [f"--encoding={named.encoding}"] if named.encoding else []
        self._command = command
        self._configs = [find_config(name) for name in named.config]
        contents = list(map(read_config, self._configs))

        folders = [Path(folder) for folder in named.import_from]
        for path, settings in zip(self._configs, contents, strict=True):
            if path not in shipped().values():
                more = settings.get("import_from") or []
                require(isinstance(more, list), f"{path}: `import_from` is a list of folders, as in [src].")
                folders += [path.parent / str(folder) for folder in [*more, "."]]
        self.import_folders = list(dict.fromkeys(str(folder.resolve()) for folder in [*folders, Path()]))
        sys.path += [folder for folder in self.import_folders if folder not in sys.path]
        self.asked_for = set(_DOTTED_NAME.findall(" ".join([*map(as_text, contents), *self._flags])))

        self.replaced = {match[1] for match in map(_MODEL_FLAG, self._flags) if match}

        in_configs = [settings["ckpt_path"] for settings in contents if settings.get("ckpt_path")]
        self.checkpoint: str | None = named.ckpt_path or next(reversed(in_configs), None)
        self._stored = self._stored_config(self.checkpoint) if self.checkpoint else None
        names = [path.stem for path in self._configs if path.stem != "config"]
        self.name = next(iter(names), (self._stored or {}).get("name", "run"))

    def arguments(self) -> list[str]:
        """Return the arguments for LightningCLI, in which each layer comes after those that it overrides."""
        layers = [as_text(self._reusable(self._stored))] if self._stored else []
        layers += map(str, self._configs)
        checkpoint = [f"--ckpt_path={self.checkpoint}"] if self.checkpoint else []
        return [self._command, *(f"--config={layer}" for layer in layers), *checkpoint, *self._flags]

    def _stored_config(self, checkpoint: str) -> dict[str, Any] | None:
        config: dict[str, Any] | None = read_checkpoint(checkpoint)[KEY].get("config")
        if unasked := sorted(foreign_classes(config and self._reusable(config)) - self.asked_for):
            run_config = run_folder_of(checkpoint) / "config.yaml"
            command = shlex.join(
                ["nsai", self._command, "--config", str(run_config), "--ckpt_path", checkpoint, *self._flags]
            )
            raise UserError(
                f"{checkpoint} names Python code outside nsai ({', '.join(unasked)}), which nsai imports only "
                f"when a config of yours names it. If you trust the run, use its config.yaml:\n  {command}"
            )
        return config

    def _reusable(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return the part of a checkpoint's config that applies to this command."""
        trainer = {key: value for key, value in config["trainer"].items() if key not in _LOCAL}
        if isinstance(stored := trainer.get("callbacks"), list):  # one that a flag adds again is not run twice
            added = set(_ADDED_CALLBACK.findall(" ".join(self._flags)))
            trainer["callbacks"] = [one for one in stored if class_name(one) not in added]
        if self._command != "fit":  # a limit on the batches of that run must not cut this evaluation short
            trainer = {"callbacks": trainer.get("callbacks")}
        sections = ["seed_everything", "encoding", "model", "data", *(SECTIONS if self._command == "fit" else ())]
        return {key: config[key] for key in sections if config.get(key) is not None} | {"trainer": trainer}
