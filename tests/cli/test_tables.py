"""Each kind of file."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from gpukde.cli import main, tables
from gpukde.cli.table_options import TableOptions
from tests.cli.inputs import X
from tests.fcs_files import fcs_bytes


@pytest.mark.parametrize(
    "command", ["bandwidth {}", "density {}", "populations {}", "compare {0} {0}"]
)
def test_every_command_takes_every_format(run, folder, command):
    np.save("in.npy", X)
    pyarrow.parquet.write_table(
        pyarrow.table({"a": X[:, 0], "t": ["x"] * 120, "b": X[:, 1]}), "in.parquet"
    )
    (folder / "in.fcs").write_bytes(fcs_bytes(X))
    expected = run(command.format("in.csv"))["H"]
    for file in "in.npy", "in.parquet", "in.fcs":
        np.testing.assert_allclose(
            run(f"{command.format(file)} --transform linear")["H"], expected, rtol=1e-3
        )


FRAME = pd.DataFrame({"größe": X[:, 0].round(6), "b": X[:, 1].round(6), "text": "5 €, é"})


def assert_holds_frame(name, **options):
    sample = tables.read(Path(name), TableOptions(**options))
    assert sample.values(stage="raw").tolist() == FRAME[["größe", "b"]].to_numpy().tolist()
    assert sample.table.cells.to_pydict()["text"] == FRAME.text.tolist()
    assert sample.channels == tuple(FRAME)
    return " ".join(sample.notes)


def write_zstd(name):
    with pyarrow.output_stream(name) as file:
        file.write(FRAME.to_csv(index=False).encode())


SAVED = {
    "u.csv.gz": lambda name: FRAME.to_csv(name, index=False),
    "u.csv.bz2": lambda name: FRAME.to_csv(name, index=False),
    "u.csv.zip": lambda name: FRAME.to_csv(name, index=False),
    "u.csv.zst": write_zstd,
    "u.feather": FRAME.to_feather,
    "u.parquet": FRAME.to_parquet,
    "u.XLSX": lambda name: FRAME.to_excel(Path(name), index=False, engine="openpyxl"),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_format_is_read_whole_and_half_of_one_is_refused(run, name):
    SAVED[name](name)
    assert assert_holds_frame(name) == ""
    os.truncate(name, os.path.getsize(name) // 2)
    assert name in run(f"bandwidth {name}", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_that_excel_saves(encoding):
    FRAME.to_csv("u.txt", sep="\t", index=False, encoding=encoding)
    assert ("add --encoding" in assert_holds_frame("u.txt")) == (encoding == "cp1252")


def test_another_encoding_is_named():
    FRAME.to_csv("u.csv", index=False, encoding="mac-roman")
    assert assert_holds_frame("u.csv", encoding="mac-roman") == ""


def test_a_sheet_with_a_title_among_others(run):
    with pd.ExcelWriter("u.xlsx", engine="openpyxl") as workbook:
        pd.DataFrame({"year": [2020]}).to_excel(workbook, sheet_name="cover", index=False)
        FRAME.to_excel(workbook, sheet_name="data", index=False, startrow=3, startcol=1)
        workbook.sheets["data"]["B2"] = "Plate 7"
        FRAME[:9].to_excel(workbook, sheet_name="pilot", index=False)
    assert "of the sheets cover, data, pilot, data is read" in assert_holds_frame("u.xlsx")
    assert run("density u.xlsx --sheet pilot --bandwidth 1")["n"] == 9
    assert "it has cover, data, pilot" in run("density u.xlsx --sheet other", 2)


def test_numbers_beside_text_in_a_sheet_keep_their_value():
    pd.DataFrame({"x": ["2,5", 1.234, "1.234", "NA"]}).to_excel("u.xlsx", index=False)
    values = tables.read(Path("u.xlsx"), TableOptions()).values(stage="raw")
    np.testing.assert_array_equal(values[:, 0], [2.5, 1.234, 1234, np.nan])


def test_an_archive_of_several_tables_is_refused(run):
    with zipfile.ZipFile("u.zip", "w") as archive:
        for name in "in.csv", "__MACOSX/._in.csv", "more.csv":
            archive.write("in.csv", name)
    assert "u.zip holds 2 files" in run("bandwidth u.zip", 2)


@pytest.mark.parametrize("command", ["bandwidth {}", "populations {} -c a"])
def test_standard_input_and_a_pipe(run, monkeypatch, command):
    content = Path("in.csv").read_bytes()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    reading_end, writing_end = os.pipe()
    with open(writing_end, "wb") as pipe:
        pipe.write(content)
    expected = run(command.format("in.csv"))["H"]
    assert run(command.format("-"))["H"] == expected
    assert run(command.format(f"/dev/fd/{reading_end}"))["H"] == expected
    os.close(reading_end)


@pytest.mark.parametrize("damage", [(b"}", b" "), (b"(120", b"((12"), (b"<f8", b"<z8")])
def test_a_corrupt_npy_header(capsys, damage):
    np.save("u.npy", X)
    Path("u.npy").write_bytes(Path("u.npy").read_bytes().replace(*damage, 1))
    assert main(["info", "u.npy"]) == 2
    assert "u.npy is not an array" in capsys.readouterr().err
