"""Text files as people and programs save them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpukde
from gpukde.cli import main, tables
from gpukde.cli.table_options import TableOptions
from tests.cli.inputs import X


def lines(delimiter=",", decimal="."):
    return [
        delimiter.join(repr(value).replace(".", decimal) for value in row) for row in X.tolist()
    ]


UNTIDY = {
    "semicolons": ["Plate 7, well 3", "", "a;b", *lines(";", ",")],
    "tabs": ["\ufeffa\tb", *lines("\t")],
    "blank rows": ["", "Export,", ",", "a,b", *lines()[:5], ",", "", "  ", *lines()[5:], ","],
    "quoted": ['"a","b"', *('"' + line.replace(";", '","') + '"' for line in lines(";", ","))],
    "index and text": [",id,a,b", *(f'{k},"é, {k}",{line}' for k, line in enumerate(lines()))],
    "spaces": ["sep=;", "a ; b", *lines(" ; ")],
    "bars": ["a|b", *lines("|")],
    "spaces and commas": ["a b", *lines(" ", ",")],
    "savetxt": ["# run 7", "# a b", *lines(" ")],
    "aligned": ["   a \t  b", *(f"  {line} " for line in lines("    "))],
    "write.table": ['"a" "b"', *(f'"x, {k}" {line}' for k, line in enumerate(lines(" ")))],
    "space and quote": ["a, b, c", *(f'{line}, "x, y"' for line in lines(", "))],
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_tables_give_the_clean_result(run, folder, kind, ending):
    (folder / "u.csv").write_bytes(ending.join(UNTIDY[kind]).encode())
    assert run("bandwidth u.csv --method normal") == run("bandwidth in.csv --method normal")


def test_a_file_without_a_header_keeps_its_first_row(run):
    np.savetxt("bare.csv", X, delimiter=",")
    summary = run("bandwidth bare.csv")
    assert (summary["n"], summary["columns"]) == (120, ["1", "2"])


def test_one_column_of_decimal_commas_is_not_read_as_two(run, folder, capsys):
    (folder / "u.csv").write_text("x\n1,5\n2,25\n4,5\n")
    assert main(["bandwidth", "u.csv"]) == 2 and "--decimal comma" in capsys.readouterr().err
    expected = gpukde.select_bandwidth([1.5, 2.25, 4.5], "normal").H.tolist()
    assert run("bandwidth u.csv --method normal --decimal comma")["H"] == expected


COUNTS = np.random.default_rng(0).integers(2, 50, (60, 2))


def read(text, **text_options):
    """The names and values of the columns that are used by default, and any notes."""
    Path("u.csv").write_text(text)
    sample = tables.read(Path("u.csv"), TableOptions(**text_options), allow_missing=True)
    return sample.detectors(None), sample.values(stage="raw").tolist(), " ".join(sample.notes)


@pytest.mark.parametrize(
    ("frame", "index"),
    [
        (pd.DataFrame(X), False),
        (pd.DataFrame(X), True),
        (pd.DataFrame(X[:, 0]), False),
        (pd.DataFrame(X.round()), False),
        (pd.DataFrame({0: COUNTS[:, 0], 1: X[:60, 0]}), False),
        (pd.DataFrame(COUNTS), True),
        (pd.DataFrame(COUNTS).rename_axis("id"), True),
        (pd.DataFrame(X).sample(40, random_state=0), True),
        (pd.DataFrame(X).rename(index="cell {}".format).rename_axis("name"), True),
        (pd.DataFrame(X, columns=[1990, 2000]), True),
    ],
)
def test_a_header_of_numbers_is_not_a_point(frame, index):
    names, values, notes = read(frame.to_csv(index=index))
    assert names == list(map(str, frame.columns))
    assert values == frame.to_numpy().tolist()
    assert "--header no" in notes


@pytest.mark.parametrize(
    ("first", "rest", "why"),
    [
        ([0, 1], COUNTS, "pandas numbers columns from 0"),
        ([0], COUNTS[:, :1], "pandas numbers columns from 0"),
        ([1990, 2000], X, "whole numbers where no other row has"),
    ],
)
def test_a_first_row_that_may_be_either_is_not_guessed(run, first, rest, why):
    text = pd.DataFrame(rest, columns=first).to_csv(index=False)
    assert read(text, has_header=False)[1] == [first, *rest.tolist()]
    assert read(text, has_header=True)[:2] == (list(map(str, first)), rest.tolist())
    error = run("bandwidth u.csv", 2)
    assert why in error and "--header no if it is a point, or --header yes" in error
    assert run("density u.csv --bandwidth 1 --header no")["n"] == len(rest) + 1
    assert run("density u.csv --bandwidth 1 --header yes")["n"] == len(rest)


@pytest.mark.parametrize(
    "text", ["1,0\n3,4\n", "0,0\n1.5,2.5\n", "1,2\n2.5,3.5\n", "0.0,1.0\n2,3\n"]
)
def test_a_first_row_that_is_no_header_is_a_point(text):
    expected = [[float(cell) for cell in line.split(",")] for line in text.split()]
    assert read(text) == (["1", "2"], expected, "")


def test_a_header_that_is_taken_on_evidence_is_reported_with_json_too(capsys):
    pd.DataFrame(X).to_csv("u.csv", index=False)
    assert main(["bandwidth", "u.csv", "--method", "normal", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["n"] == 120 and "the first row, '0,1', is read as column names" in err


@pytest.mark.parametrize("text", ["x\nNA\n1\n2\n", "x,y\nNA,NA\n1,1\n2,2\n", ",x\n0,\n1,1\n2,2\n"])
def test_a_first_row_of_missing_values_is_not_the_header(text):
    names, values, _ = read(text)
    assert names[0] == "x"
    np.testing.assert_array_equal(np.array(values)[:, 0], [np.nan, 1, 2])


def test_numbers_that_start_late_are_used_and_dates_and_ranges_are_not():
    rows = ["1.5,NA,31/12/2020,25-34,31.12.2020"] * 500 + ["2.5,7,01/01/2021,35-44,1.1.21"]
    names, values, _ = read("\n".join(["x,late,date,age,when", *rows]))
    assert names == ["x", "late"] and values[-1] == [2.5, 7]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12,000", "1,23,456"], [1234.5, 12_000, 123_456]),
        (["1.234,5", "12.000", "-0,5"], [1234.5, 12_000, -0.5]),
        (["1,234,567", "2,345"], [1_234_567, 2345]),
        (["1\u202f234,5", "12\u00a0000", "1'000"], [1234.5, 12_000, 1000]),
        (["\u22121.5", "\u22122e\u22123", "\uff11\uff0e\uff15"], [-1.5, -0.002, 1.5]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
    ],
)
@pytest.mark.parametrize("delimiter", ";\t")
def test_numbers_that_can_be_read_only_one_way(cells, values, delimiter):
    names, rows, _ = read("\n".join(f"{cell}{delimiter}x" for cell in ["a", *cells]))
    assert (names, rows) == (["a"], [[value] for value in values])


def test_the_decimal_mark_is_judged_wherever_it_first_comes():
    whole = "a;b\n" + "5;7\n" * 500
    assert read(whole + "2,5;7\n")[1][-1] == [2.5, 7]
    with pytest.raises(ValueError, match=r"data row 501, .* two ways"):
        read(whole + "1.234;7\n")
    assert read(whole + "1.234;7\n", decimal_mark=",")[1][-1] == [1234, 7]
    assert "such as 1.234 are read as 1234" in read(whole + "1.234;7,5\n")[2]


def test_a_point_beside_semicolons_may_separate_thousands():
    with pytest.raises(ValueError, match="can be read two ways"):
        read("a;b\n1.234;5\n987;6\n")
    assert read("a;b\n1.234;5\n0.5;6\n")[1] == [[1.234, 5], [0.5, 6]]


@pytest.mark.parametrize("above", ["Report,\n,\n", "sep=,\n"])
@pytest.mark.parametrize("header", [True, False])
def test_a_title_is_not_the_header(above, header):
    table = pd.DataFrame(X).to_csv(index=False, header=header)
    assert read(above + table) == read(table)


def test_a_header_of_numbers_under_a_short_title():
    assert read("Report\n" + pd.DataFrame(X).to_csv())[:2] == (["0", "1"], X.tolist())


@pytest.mark.parametrize("first", ["inf,7", "#DIV/0!,7.5", "about 3,7", "(3),(7)", "3,7o"])
def test_a_spoiled_first_point_is_not_taken_for_a_header(first):
    text = f"{first}\n4,5\n6,7\n"
    with pytest.raises(ValueError, match="may be a point or the columns' names"):
        read(text)
    assert read(text, has_header=True)[:2] == (first.split(","), [[4, 5], [6, 7]])


def test_a_row_of_units_under_a_header_with_row_labels():
    with pytest.raises(ValueError, match="lines 1 and 2 both look like a header"):
        read(",a,b\n,mm,kg\n0,1,2\n1,3,4\n")
