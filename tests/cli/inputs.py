"""What the tests of the commands share."""

from pathlib import Path

from tests.samples import mixture

#: The columns a and b of in.csv, which every test finds in its folder.
X = mixture(120, 2)


def contents():
    """Every file in the working folder, hidden ones too."""
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}
