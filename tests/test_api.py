"""The generator of the API reference, on a small package. `make docs-check` runs it on nsai itself."""

from pathlib import Path

import pytest

from docs.generate_api import main

SHAPES = '''
class Square:
    """A square.

    Args:
        side: Its length.
    """

    def __init__(self, side: float = 1.0) -> None: ...

    def area(self, scale: int) -> float:
        """Compute the area.

        Returns:
            The area: ``side ** 2``.
        """

    def _hidden(self) -> None:
        """Not for users."""


def unlisted() -> None: ...
'''


@pytest.fixture
def root(tmp_path):
    files = {
        "nsai/__init__.py": "",
        "nsai/errors.py": 'import os\nclass Mistake(Exception):\n    """A mistake."""\n',
        "nsai/outer/__init__.py": "",
        "nsai/outer/inner/__init__.py": 'from nsai.outer.inner.shapes import Square, unlisted\n__all__ = ["Square"]',
        "nsai/outer/inner/shapes.py": SHAPES,
        "docs/api.md": "",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return tmp_path


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_the_page_has_the_public_names_with_signatures_and_docstrings(root):
    main([], root)
    lines = Path("docs/api.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("##")] == [
        "## `nsai.errors`",
        "### `Mistake`",
        "## `nsai.outer.inner`",
        "### `Square`",
        "#### `Square.area`",
    ]
    assert {
        "    Square(side: float = 1.0)",
        "- `side`: Its length.",
        "area(scale: int) -> float",
        "- The area: ``side ** 2``.",
    } <= set(lines)


def test_the_check_fails_on_a_stale_page_and_leaves_it_alone(root):
    main([], root)
    main(["--check"], root)
    edit("nsai/outer/inner/shapes.py", "A square.", "A regular quadrilateral.")
    with pytest.raises(SystemExit, match="stale"):
        main(["--check"], root)
    assert "A square." in Path("docs/api.md").read_text()


def test_a_public_name_needs_a_docstring(root):
    edit("nsai/outer/inner/__init__.py", '"Square"', '"Square", "unlisted"')
    for arguments in ([], ["--check"]):
        with pytest.raises(SystemExit, match=r"^nsai\.outer\.inner\.unlisted has no docstring\.$"):
            main(arguments, root)
