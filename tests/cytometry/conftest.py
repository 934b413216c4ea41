import pytest

from gpukde.cytometry import read_fcs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads an FCS file's bytes."""
    path = tmp_path_factory.mktemp("fcs") / "a.fcs"

    def read(content, **options):
        path.write_bytes(content)
        return read_fcs(path, **options)

    return read
