"""Folders of images, with a folder for each class."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from nsai.errors import UserError, require, suggestion
from nsai.fewshot import ImageSet
from nsai.io.archives import files_under
from nsai.io.cache import cached
from nsai.io.image_files import decoded
from nsai.io.images import SUFFIXES, is_image

Reader = Callable[[Path | bytes], Tensor]

_SYSTEM_FOLDERS = (".", "__MACOSX", "@eaDir")
_SPLIT_NAME = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev)[-_ ]?(set|data|images)?", re.IGNORECASE)


def images_under(folder: Path) -> list[Path]:
    """At any depth, but for the thumbnails and copies that other programs keep in folders of their own."""
    found = files_under(folder)
    for photo in (file for file in found if file.suffix.lower() in {".heic", ".heif"} and file.name[0] != "."):
        raise UserError(f"{photo} is in a format that nsai cannot read. Convert it to JPEG, or move it away.")
    files = filter(is_image, found)
    return [file for file in files if not any(p.startswith(_SYSTEM_FOLDERS) for p in file.relative_to(folder).parts)]


def labelled_files(folder: Path, flag: str) -> dict[Path, str]:
    """The images of each folder in ``folder``, with that folder's name. ``flag`` is the setting that names it."""
    require(folder.is_dir(), f"{folder} is not a folder. Set {flag} to one with a folder of images for each class.")
    files = {file: file.relative_to(folder).parts[0] for file in images_under(folder) if file.parent != folder}
    require(
        bool(files),
        f"{folder} has no class folders with images in them. Lay them out as {folder.name}/CLASS/IMAGE, "
        f"in any of these formats: {' '.join(sorted(SUFFIXES))}.",
    )
    # Only the names tell train/cat from cat/2024, and one such name alone may well be a class.
    splits = sorted(filter(_SPLIT_NAME.fullmatch, set(files.values())))
    require(
        len(splits) < 2 or all(file.parent == folder / name for file, name in files.items() if name in splits),
        f"{folder} is one level too high: its folders {', '.join(splits)} are splits of the data, not classes. "
        f"Set {flag} to one of them.",
    )
    return files


def class_folders(support: Path, others: Path | None, split: str, read: Reader, variant: str) -> ImageSet:
    """The images of ``support``, then any ``others`` of its classes, which make up ``split``.

    ``variant`` names what ``read`` does.
    """
    own, more = labelled_files(support, "--data.support"), labelled_files(others, f"--data.{split}") if others else {}
    labels = {name: label for label, name in enumerate(dict.fromkeys(own.values()))}
    require(len(labels) > 1, f"{support} holds only the class {min(labels)!r}. Give it two class folders or more.")
    for name in set(more.values()) - set(labels):
        raise UserError(f"{others} has a class {name!r}, and {support} has not.{suggestion(name, labels)}")
    if more and (leaked := set(map(Path.resolve, own)) & set(map(Path.resolve, more))):
        raise UserError(
            f"{others} shares {len(leaked)} of its images with the support, such as {min(leaked)}, "
            f"so its score would be too high. Set --data.{split} to a folder of other images."
        )
    files = [*own, *more]
    return ImageSet(
        cached(f"{variant} {support.absolute()} {others and others.absolute()}", files, lambda: decoded(files, read)),
        torch.tensor([labels[name] for name in [*own.values(), *more.values()]]),
        list(labels),
        [file.relative_to(support).as_posix() for file in own] + [str(file) for file in more],
    )
