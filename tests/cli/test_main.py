"""Exit statuses and errors."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpukde.cli import main
from tests.cli.inputs import contents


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
        (None, "density in.csv --out o.json", "must end in .csv, .tsv"),
        (None, "density in.csv --out o.parquet.gz", "must end in .csv, .tsv"),
        (None, "density in.csv --bounds 1:0", "give LOW:HIGH"),
        (None, "density in.csv --bounds b=100:", "data row 1, column 'b'"),
        (None, "density in.csv --boundary linear", "needs --bounds"),
        (None, "density in.csv -c a --log b", "add it with -c"),
        (None, "density in.csv --by label", "no group has an estimate; for label cell 0"),
        (None, "density in.csv --encoding nosuch", "cannot be read as nosuch"),
        ("a\n1\n0\n", "density bad.csv --log a", "data row 2, column 'a': 0 has no logarithm"),
        ('a,b\n1,x\n2,"y\n3,z\n', "bandwidth bad.csv", "the quote in data row 2 is never closed"),
        ("net pay\n1 200\n12 500\n", "bandwidth bad.csv", "may be one number or several"),
        ("a\n$1\n€2\n$3\n", "bandwidth bad.csv", "'€2' is not a number"),
        ("a\n1%\n2%\n", "bandwidth bad.csv", "a share or for a percentage"),
        ("a;b\n1,5;1\n2,5;2\n3.5;4\n", "bandwidth bad.csv", "'3.5' has another decimal mark"),
        ("a;b\n1,5;1\n2.5.1;2\n", "bandwidth bad.csv", "'2.5.1' is not a number"),
        (None, "density in.csv --grid g.npz --size 9999999", "GB of memory"),
        ("", "bandwidth bad.csv", "no rows"),
        ("PAR1\0\0\x15", "bandwidth bad.csv", "is not text"),
        ("a,b\n", "bandwidth bad.csv", "no rows"),
        ("a,b\n1,2\n3\n", "bandwidth bad.csv", "Expected 2 columns"),
        ("a|b\nx|y\n", "bandwidth bad.csv", "separated by commas"),
        ("a\tb\n1,234\t5\n987\t6\n", "bandwidth bad.csv", "'1,234' can be read two ways"),
        ("a\n#DIV/0!\n2\n3\n", "bandwidth bad.csv", "data row 1, column 'a': '#DIV/0!'"),
        ("id,a\nx,1\ny,2\nTotal,3\n", "bandwidth bad.csv", "a row labelled 'Total'"),
        ("a,b\nmm,kg\n1,2\n", "bandwidth bad.csv", "lines 1 and 2 both look like a header"),
        ("a,b\n1,2\n2,\n", "bandwidth bad.csv", "data row 2, column 'b': the value is missing"),
        ("a,b\n1,2\n2,4\n3,5o\n", "bandwidth bad.csv", "data row 3, column 'b': '5o'"),
        ("a,b\n1,(2)\n2,4-\n3,5\n", "bandwidth bad.csv", "data row 1, column 'b': '(2)'"),
        ("a,b\n1,7\n2,7\n3,7\n", "bandwidth bad.csv", "column 1 ('b') of X is constant"),
        ("a,b\n1,\n,2\n", "bandwidth bad.csv --drop-missing", "2 of 2 rows have a missing value"),
        ("a,b\n1,2\n2,4\n4,8\n", "bandwidth bad.csv --form full", "use --form diagonal"),
        ("a,b\n1,2\n", "bandwidth bad.csv -c a -c A", "each only once"),
        ("a,b\n1,1_000\n2,3\n4,5\n", "bandwidth bad.csv", "'1_000' is not a number"),
    ],
)
def test_bad_input_exits_2_with_one_line(folder, capsys, text, command, message):
    if text is not None:
        (folder / "bad.csv").write_text(text)
    before = contents()
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and message in err
    assert contents() == before


def test_a_table_is_read_and_written_without_importing_pandas(folder):
    command = ["density", f"{folder}/in.csv", "--bandwidth", "1", "--out", f"{folder}/o.parquet"]
    code = "import sys; from gpukde.cli import main;"
    code += f"print(main({command}), 'pandas' in sys.modules)"
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    assert output.endswith("0 False\n")
