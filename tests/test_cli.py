import json

import numpy as np
import pytest

import gpukde
from gpukde.bandwidth.select import METHODS
from gpukde.cli import main
from tests import oracle
from tests.known import REFERENCE, needs_reference
from tests.samples import mixture

X = mixture(120, 2)
WEIGHTS = np.arange(120) % 3 + 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{x!r},{y!r},cell {k}" for k, (x, y) in enumerate(X.tolist())]
    (tmp_path / "in.csv").write_text("\n".join(["a,b,label", *rows]))
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_info(run, capsys):
    assert run("info")["backends"]["numba"] == {"available": True, "reason": None}
    assert run("info in.csv") == {"n": 120, "columns": ["a", "b", "label"]}
    main(["info"])
    assert "numpy  available" in capsys.readouterr().out


def test_bandwidth(run):
    summary = run("bandwidth in.csv -c b -c a --method ucv --form diagonal --backend numba")
    assert (summary["n"], summary["columns"], summary["backend"]) == (120, ["b", "a"], "numba")
    expected = gpukde.select_bandwidth(X[:, ::-1], "ucv", form="diagonal").H
    np.testing.assert_allclose(summary["H"], expected, rtol=2e-3)


@pytest.mark.parametrize(("flag", "keyword"), [("weights", "sample_weight"), ("counts", "counts")])
def test_a_column_of_weights(run, flag, keyword):
    np.savetxt("w.csv", np.c_[X, WEIGHTS], delimiter=",", header="a,b,w", comments="")
    expected = gpukde.select_bandwidth(X, **{keyword: WEIGHTS}).H
    np.testing.assert_allclose(run(f"bandwidth w.csv --{flag} w")["H"], expected)


def test_density_writes_rows_grid_and_picture(run, folder):
    run("density in.csv --bandwidth 0.5,2 --out rows.csv --grid g.npz --size 9 --plot p.png")
    H, rows = np.diag([0.25, 4]), np.loadtxt("rows.csv", delimiter=",", skiprows=1)
    assert (rows[:, :2] == X).all()
    np.testing.assert_allclose(rows[:, 2], np.exp(oracle.logpdf(X, H, X)), rtol=1e-5)
    grid = np.load("g.npz")
    exact = np.exp(oracle.logpdf(X, H, oracle.nodes([grid["axis0"], grid["axis1"]])))
    np.testing.assert_allclose(grid["values"].ravel(), exact, atol=1e-5 * exact.max())
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(path.name for path in folder.iterdir()) == [
        "g.npz",
        "in.csv",
        "p.png",
        "rows.csv",
    ]


def test_a_file_without_a_header_keeps_its_first_row(run):
    np.savetxt("bare.csv", X, delimiter=",")
    summary = run("bandwidth bare.csv")
    assert (summary["n"], summary["columns"]) == (120, ["1", "2"])


def test_dropped_rows_keep_their_place_in_the_output(run, folder):
    (folder / "gap.csv").write_text("x,y\n1,2\n,3\n2,5\n")
    assert run("density gap.csv --bandwidth 1 --drop-missing --out o.csv")["n"] == 2
    assert (folder / "o.csv").read_text().splitlines()[2] == ",3,"


def test_names_stay_text(run, folder):
    np.savetxt("odd.csv", X, delimiter=",", header=r"=1+1,$\nosuch$", comments="")
    run("density odd.csv --out o.csv --plot p.svg")
    assert (folder / "o.csv").read_text().startswith('"\'=1+1"')
    assert r"$\nosuch$" in (folder / "p.svg").read_text()


@pytest.mark.parametrize(
    ("text", "command", "message"),
    [
        (None, "bandwidth none.csv", "no file none.csv"),
        (None, "bandwidth in.csv -c z", "no column named 'z'; it has a, b, label"),
        (None, "bandwidth in.csv -c label", "data row 1, column 'label': 'cell 0' is not a number"),
        (None, "density in.csv --bandwidth wide", "method is 'wide'"),
        (None, "density in.csv --bandwidth 0", "must be positive"),
        (None, "density in.csv --out ./in.csv", "is the input file"),
        (None, "density in.csv --out nowhere/o.csv", "cannot be written"),
        (None, "density in.csv --out o.png --plot o.png", "same name"),
        (None, "density in.csv --plot p.txt", "must end in .png"),
        (None, "density in.csv --grid g.npz --size 9999999", "GB of memory"),
        ("", "bandwidth bad.csv", "no rows"),
        ("a,b\n", "bandwidth bad.csv", "no rows"),
        ("a,b\n1,2\n3\n", "bandwidth bad.csv", "Expected 2 columns"),
        ("a|b\nx|y\n", "bandwidth bad.csv", "separated by commas"),
        ("a\tb\n1,234\t5\n987\t6\n", "bandwidth bad.csv", "1,234, which can be read two ways"),
        ("a\n#DIV/0!\n2\n3\n", "bandwidth bad.csv", "data row 1, column 'a': '#DIV/0!'"),
        ("id,a\nx,1\ny,2\nTotal,3\n", "bandwidth bad.csv", "a row labelled 'Total'"),
        ("a,b\nmm,kg\n1,2\n", "bandwidth bad.csv", "lines 1 and 2 both look like a header"),
        ("a,b\n1,2\n2,\n", "bandwidth bad.csv", "data row 2, column 'b': the value is missing"),
        ("a,b\n1,2\n2,4\n3,5o\n", "bandwidth bad.csv", "data row 3, column 'b': '5o'"),
        ("a,b\n1,(2)\n2,4-\n3,5\n", "bandwidth bad.csv", "data row 1, column 'b': '(2)'"),
        ("a,b\n1,7\n2,7\n3,7\n", "bandwidth bad.csv", "column 1 ('b') of X is constant"),
        ("a,b,c\n1,2,3\n", "density bad.csv --plot p.png", "one or two columns, not 3"),
    ],
)
def test_bad_input_exits_2_with_one_line(folder, capsys, text, command, message):
    if text is not None:
        (folder / "bad.csv").write_text(text)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_demo(run, folder):
    summary = run("demo")
    assert (summary["n"], summary["method"], summary["notes"]) == (1_000_000, "ucv", [])
    assert (folder / "gpukde-demo.png").stat().st_size > 20_000


@needs_reference
def test_cytometry_events_from_file_to_picture(run, folder):
    file = REFERENCE / "data" / "hsct12.csv"
    summary = run(f"density {file} -c cd45_1 -c cd45_2 --bandwidth ucv --plot out.png")
    assert all(8 < h < 20 for h in summary["h"]) and (folder / "out.png").exists()


def test_every_selector_in_one_table(run, capsys):
    table = run("bandwidth in.csv --method all")["selectors"]
    assert list(table) == list(METHODS) and "one column" in table["sj"]["error"]
    np.testing.assert_allclose(table["scv"]["H"], gpukde.select_bandwidth(X, "scv").H)
    main(["bandwidth", "in.csv", "-c", "a", "--method", "all"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == list(METHODS) and all(float(row[1]) > 0 for row in rows)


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
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_tables_give_the_clean_result(run, folder, kind, ending):
    (folder / "u.csv").write_bytes(ending.join(UNTIDY[kind]).encode())
    assert run("bandwidth u.csv --method normal") == run("bandwidth in.csv --method normal")


def test_one_column_of_decimal_commas_is_not_read_as_two(run, folder, capsys):
    (folder / "u.csv").write_text("x\n1,5\n2,25\n4,5\n")
    assert main(["bandwidth", "u.csv"]) == 2 and "--decimal comma" in capsys.readouterr().err
    expected = gpukde.select_bandwidth([1.5, 2.25, 4.5], "normal").H.tolist()
    assert run("bandwidth u.csv --method normal --decimal comma")["H"] == expected


@pytest.mark.parametrize(
    "command", ["bandwidth {}", "density {}", "populations {}", "compare {0} {0}"]
)
def test_every_command_takes_every_format(run, folder, command):
    import pyarrow.parquet

    from tests.fcs_files import fcs_bytes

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
