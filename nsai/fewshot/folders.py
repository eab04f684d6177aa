"""Read labelled images from a folder that has a subfolder for each class."""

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
"""A function that decodes a file, or its contents, to a ``[channels, height, width]`` tensor."""

_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")  # where other programs keep thumbnails and copies
_UNREADABLE_SUFFIXES = {".heic", ".heif", ".jp2", ".j2k", ".jxl", ".tga", ".exr", ".dcm"}
_SPLIT_NAME = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev)[-_ ]?(set|data|images)?", re.IGNORECASE)


def images_under(folder: Path) -> list[Path]:
    """List the images in a folder, at any depth and in a fixed order. Hidden and system folders are left out.

    Raises:
        UserError: If there is an image in another format, such as HEIC, which would otherwise be left out in silence.
    """
    images = []
    for file in files_under(folder):
        if file.suffix.lower() in _UNREADABLE_SUFFIXES and not file.name.startswith("."):
            raise UserError(f"{file} is in a format that nsai cannot read. Convert it to JPEG, or move it away.")
        if is_image(file) and not any(part.startswith(_HIDDEN_PREFIXES) for part in file.relative_to(folder).parts):
            images.append(file)
    return images


def labelled_files(folder: Path, flag: str) -> dict[Path, str]:
    """Map each image in the subfolders of ``folder`` to its class, which is the name of its subfolder.

    Args:
        folder: Holds a subfolder for each class.
        flag: The setting that names the folder, for error messages.
    """
    require(folder.is_dir(), f"{folder} is not a folder. Set {flag} to one with a folder of images for each class.")
    files = {file: file.relative_to(folder).parts[0] for file in images_under(folder) if file.parent != folder}
    require(
        bool(files),
        f"{folder} has no class folders with images in them. Lay them out as {folder.name}/CLASS/IMAGE, "
        f"in any of these formats: {' '.join(sorted(SUFFIXES))}.",
    )
    # A common mistake is to name the folder above the splits. Only the names can tell train/cat/1.png from
    # cat/2024/1.png, and a single name like that of a split may well be a class.
    splits = sorted(filter(_SPLIT_NAME.fullmatch, set(files.values())))
    splits_have_subfolders = any(file.parent != folder / name for file, name in files.items() if name in splits)
    require(
        len(splits) < 2 or not splits_have_subfolders,
        f"{folder} is one level too high: its folders {', '.join(splits)} are splits of the data, not classes. "
        f"Set {flag} to one of them.",
    )
    return files


def class_folders(support: Path, others: Path | None, split: str, read: Reader, variant: str) -> ImageSet:
    """Load the support images, followed by the images of an evaluation split of the same classes.

    Args:
        support: The folder of support images, with a subfolder for each class.
        others: The folder of the split, if there is one. It must share no file with ``support``.
        split: The name of that split, for error messages.
        read: Decodes one image.
        variant: Describes what ``read`` does, such as the size. The decoded images are cached under it.

    Returns:
        The images of both folders. A support image is named by its path within ``support``.
    """
    support_files = labelled_files(support, "--data.support")
    other_files = labelled_files(others, f"--data.{split}") if others else {}

    labels = {name: label for label, name in enumerate(dict.fromkeys(support_files.values()))}
    require(len(labels) > 1, f"{support} holds only the class {min(labels)!r}. Give it two class folders or more.")
    if unknown := set(other_files.values()) - set(labels):
        name = min(unknown)
        raise UserError(f"{others} has a class {name!r}, and {support} has not.{suggestion(name, labels)}")
    if other_files and (leaked := set(map(Path.resolve, support_files)) & set(map(Path.resolve, other_files))):
        raise UserError(
            f"{others} shares {len(leaked)} of its images with the support, such as {min(leaked)}, "
            f"so its score would be too high. Set --data.{split} to a folder of other images."
        )

    files = [*support_files, *other_files]
    cache_name = f"{variant} {support.absolute()} {others.absolute() if others else None}"
    return ImageSet(
        images=cached(cache_name, files, lambda: decoded(files, read)),
        labels=torch.tensor([labels[name] for name in [*support_files.values(), *other_files.values()]]),
        classes=list(labels),
        names=[file.relative_to(support).as_posix() for file in support_files] + [str(file) for file in other_files],
    )
