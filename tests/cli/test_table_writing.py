"""An output follows its extension, and keeps the input's text."""

import csv
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import gpukde
from gpukde.cli import chosen_rows, file_formats, main, table_writing
from tests import oracle
from tests.cli.inputs import X, contents

EXACT = {"float_precision": "round_trip"}
READERS = {
    "o.csv": lambda name: pd.read_csv(name, **EXACT),
    "o.tsv": lambda name: pd.read_csv(name, sep="\t", **EXACT),
    "o.csv.gz": lambda name: pd.read_csv(name, **EXACT),
    "o.parquet": pd.read_parquet,
    "o.feather": pd.read_feather,
    "o.xlsx": pd.read_excel,
}
TEXT = {
    "zip": ["00501", "10001", "94103"],
    "key": ["12345678901234567890", "12345678901234567891", "3"],
    "phone": ["+4420", "+4421", "+4422"],
    "country": ["NA", 'a "b",\nc', " d "],
    "remark": ["=1+1", "-", "{=A1}"],
}


@pytest.mark.parametrize("name", READERS)
def test_rows_and_grids_follow_their_extension_and_are_known_again(run, monkeypatch, name):
    monkeypatch.setattr(table_writing, "_ROWS_AT_ONCE", 7)
    for _ in range(2):
        run(f"density in.csv -c b --bandwidth 1 --out {name} --grid g{name} --size 5")
    rows = READERS[name](name)
    assert list(rows) == ["b", "density", "a", "label"]
    assert rows.label.tolist() == [f"cell {k}" for k in range(120)]
    np.testing.assert_allclose(rows[["a", "b"]], X, rtol=1e-15)
    grid = READERS[name](f"g{name}")
    assert grid.shape == (5, 2)
    for table in rows, grid:
        exact = np.exp(oracle.logpdf(X[:, 1:], np.eye(1), table[["b"]].to_numpy()))
        np.testing.assert_allclose(table.density, exact, atol=1e-5 * exact.max())


@pytest.mark.parametrize("name", READERS)
def test_a_users_table_with_a_density_column_is_kept(run, name):
    frame = pd.DataFrame({"pH": [3.1, 3.2], "density": [0.9978, 1 / 3]}).round(15)
    writers = {
        "o.parquet": frame.to_parquet,
        "o.feather": frame.to_feather,
        "o.xlsx": frame.to_excel,
    }
    writers.get(name, lambda name: frame.to_csv(name, quoting=csv.QUOTE_NONNUMERIC))(name)
    assert "add --force" in run(f"density in.csv --out {name}", 2)


def write_text_with_a_dropped_row(name):
    columns = {"x": ["1.5", "", "2"], **TEXT, "y": ["-1.10", "2", "NA"]}
    pd.DataFrame(columns).to_csv("u.csv", index=False)
    assert main(f"density u.csv -c x --bandwidth 1 --drop-missing --out {name}".split()) == 0
    return columns


def test_text_is_copied_to_csv_as_it_is_spelled_but_for_formulas(capsys):
    expected = write_text_with_a_dropped_row("o.csv") | {"remark": ["'=1+1", "-", "{=A1}"]}
    written = pd.read_csv("o.csv", dtype=str, keep_default_na=False).to_dict("list")
    assert [bool(cell) for cell in written.pop("density")] == [True, False, True]
    assert written == expected
    assert "1 cell(s) that a spreadsheet would run" in capsys.readouterr().out


def test_text_stays_text_in_a_workbook_and_numbers_are_numbers():
    write_text_with_a_dropped_row("o.xlsx")
    columns = {top.value: cells for top, *cells in openpyxl.load_workbook("o.xlsx").active.columns}
    for name, texts in TEXT.items():
        assert [(cell.value, cell.data_type) for cell in columns[name]] == [(t, "s") for t in texts]
    assert [cell.value for cell in columns["y"]] == [-1.1, 2, None]


def test_decimal_commas_are_written_as_points(run):
    Path("u.csv").write_text("x;y;z\n1,5;1.000,25;a,b\n")
    run("density u.csv -c x --bandwidth 1 --out o.csv")
    assert pd.read_csv("o.csv").drop(columns="density").values.tolist() == [[1.5, 1000.25, "a,b"]]


def test_types_are_kept_where_a_format_has_them_and_are_otherwise_spelled(run):
    row = {
        "x": 1.5,
        "key": 2**62 + 1,
        "day": date(2020, 1, 2),
        "old": date(1850, 1, 1),
        "list": [1],
    }
    pyarrow.parquet.write_table(pa.Table.from_pylist([row]), "u.parquet")
    for name in "o.parquet", "o.xlsx", "o.csv":
        run(f"density u.parquet -c x --bandwidth 1 --out {name}")
    assert pyarrow.parquet.read_table("o.parquet", columns=list(row)).to_pylist() == [row]
    spelled = [str(2**62 + 1), "2020-01-02", "1850-01-01", "[1]"]
    assert Path("o.csv").read_text().split()[1].split(",")[2:] == spelled
    cells = [cell.value for cell in openpyxl.load_workbook("o.xlsx").active[2][2:]]
    assert cells == [spelled[0], datetime(2020, 1, 2), *spelled[2:]]


def test_what_a_sheet_cannot_hold_is_refused_and_not_cut(run, monkeypatch):
    Path("u.csv").write_text(f"x,essay\n1,{'a' * 40_000}\n")
    before = contents()
    assert "40,000 characters" in run("density u.csv --bandwidth 1 --out o.xlsx", 2)
    monkeypatch.setattr(file_formats, "_SHEET_ROWS", 120)
    monkeypatch.setattr(gpukde, "KDE", None)
    assert "cannot hold so many rows" in run("density in.csv --out o.xlsx", 2)
    assert contents() == before


def test_blank_rows_keep_their_place(run):
    Path("u.csv").write_text("x,name\n1,a\n,\n2,b\n")
    assert run("density u.csv --bandwidth 1 --out o.csv")["n"] == 2
    pd.testing.assert_frame_equal(
        pd.read_csv("o.csv").drop(columns="density"), pd.read_csv("u.csv")
    )


@pytest.mark.parametrize(
    ("last_row", "options", "expected"),
    [
        ("-4.0;1", "", ["1.50", "+2e0", "3", "-4.0"]),
        ("-4.0 ;1", "", ["1.5", "2", "3", "-4"]),
        ("nan;1", "--drop-missing", ["1.5", "2", "3", ""]),
        ("-4.0;1", "--transform arcsinh:1", None),
    ],
)
def test_a_chosen_column_keeps_its_spelling_only_if_it_is_what_was_used(
    run, monkeypatch, last_row, options, expected
):
    monkeypatch.setattr(chosen_rows, "_ROWS_WORTH_COPYING", 0)
    Path("t.csv").write_text(f"a;b\n1.50;1\n+2e0;1\n3;1\n{last_row}\n")
    run(f"density t.csv -c a --bandwidth 1 --out o.csv {options}")
    cells = [line.split(",")[0] for line in Path("o.csv").read_text().splitlines()[1:]]
    if expected:
        assert cells == expected
    else:
        ratios = np.array(cells, float) / np.arcsinh([1.5, 2, 3, -4])
        np.testing.assert_allclose(ratios, ratios[0])


@pytest.mark.parametrize("last", ["=1+1", "-inf", "-1+2"])
def test_a_formula_under_many_numbers_is_marked(run, last):
    rows = [f"{k / 7},-{k}" for k in range(100)]
    Path("t.csv").write_text("\n".join(["a,b", *rows, f"0.5,{last}"]))
    run("density t.csv -c a --bandwidth 1 --out o.csv")
    assert pd.read_csv("o.csv").b.tolist()[-2:] == ["-99", f"'{last}"]
