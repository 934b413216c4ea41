import json

import pytest

from gpukde.cli import main
from tests.cli.inputs import X


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, which holds in.csv."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{x!r},{y!r},cell {k}" for k, (x, y) in enumerate(X.tolist())]
    (tmp_path / "in.csv").write_text("\n".join(["a,b,label", *rows]))
    return tmp_path


@pytest.fixture
def run(capsys):
    """Runs a command. Gives its JSON, or for the status 2 its error."""

    def run(command, status=0):
        returned = main([*command.split(), "--json"])
        out, err = capsys.readouterr()
        assert returned == status, err
        return err if status == 2 else json.loads(out)

    return run
