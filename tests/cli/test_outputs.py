"""No output destroys a file that is not its own."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpukde
from gpukde.cli import main, tables
from tests.cli.inputs import X, contents

DENSITY = "density in.csv --bandwidth 1 --size 5"
POPULATIONS = "populations in.csv -c a --bandwidth 1"
#: Each command with each of its outputs, whose name comes last.
OUTPUTS = [
    f"{DENSITY} --out o.csv",
    f"{DENSITY} --grid o.npz",
    f"{DENSITY} --plot o.png",
    f"{POPULATIONS} --table o.csv",
    f"{POPULATIONS} --out o.csv",
    f"{POPULATIONS} --gates o.xml",
    f"{POPULATIONS} --plot o.pdf",
    "gate in.csv --gates g.xml --table o.csv",
    "compare in.csv in.csv -c a --plot o.svg",
]


def write_users_own(path):
    """A file of the kind that the name suggests, which gpukde did not write."""
    if path.suffix == ".csv":
        path.write_text("a,b\n1,2\n")
    elif path.suffix == ".npz":
        np.savez(path, values=X)
    elif path.suffix == ".xml":
        path.write_text("<workspace/>")
    else:
        Figure().savefig(path)


@pytest.mark.parametrize("command", [*OUTPUTS, "demo --plot o.jpg"])
def test_a_users_file_is_refused_before_any_work(run, monkeypatch, command):
    monkeypatch.setattr(tables, "read", None)
    monkeypatch.setattr(gpukde, "KDE", None)
    write_users_own(Path(command.split()[-1]))
    before = contents()
    assert "add --force to replace it" in run(command, 2)
    assert contents() == before


@pytest.mark.parametrize("command", OUTPUTS)
def test_force_replaces_it_and_a_rerun_needs_no_force(run, command):
    run(f"{POPULATIONS} --gates g.xml")
    output = Path(command.split()[-1])
    write_users_own(output)
    users = output.read_bytes()
    output.chmod(0o600)
    run(f"{command} --force")
    assert output.read_bytes() != users
    run(command)
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


@pytest.mark.parametrize("command", ["populations --table", "populations --out", "density --out"])
@pytest.mark.parametrize("header", ["a,b", "a,density", '"a","density"', '"","a","density"'])
def test_an_option_before_a_wildcard_takes_no_data_file(run, command, header):
    for name in "w1.csv", "w2.csv":
        np.savetxt(
            name,
            X[:, [0, 1, 1][: header.count(",") + 1]],
            delimiter=",",
            header=header,
            comments="",
        )
    before = contents()
    assert "w1.csv exists" in run(f"{command} w1.csv w2.csv", 2)
    assert contents() == before


@pytest.mark.parametrize("text", ["x,density\n1,2\n", '"town","density"\n"Ely",2\n'])
def test_other_data_with_a_density_column_is_kept(run, text):
    Path("o.csv").write_text(text)
    assert "o.csv exists" in run(f"{DENSITY} --out o.csv", 2)


def test_a_rerun_may_have_other_columns_and_an_empty_file_is_nothing_to_lose(run):
    Path("o.csv").touch()
    Path("wine.csv").write_text("pH,density\n3.1,0.99\n,1e-30\n3.3,0.98\n")
    run(f"{DENSITY} --out o.csv")
    for columns in "", "-c pH", "-c pH":
        run(f"density wine.csv --bandwidth 1 --drop-missing --out o.csv {columns}")
    assert Path("o.csv").read_text().startswith('"pH","density","density_"\n3.1,0.39')


def test_force_never_replaces_an_input_by_any_name(run):
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    for name in "in.csv", "soft.csv", "hard.csv":
        assert "is the input file" in run(f"{DENSITY} --out {name} --force", 2)


def in_shell(line):
    command = f'"{sys.executable}" -m gpukde {line}'
    environment = os.environ | {"PYTHONPATH": str(Path(gpukde.__file__).parents[1])}
    return subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)


def test_standard_output_is_added_to_and_holds_only_the_table(run):
    run(f"{DENSITY} --out o.csv")
    table = Path("o.csv").read_text()
    Path("log.txt").write_text("earlier\n")
    in_shell(f"{DENSITY} --out /dev/stdout >> log.txt")
    assert Path("log.txt").read_text() == "earlier\n" + table
    piped = in_shell(f"{DENSITY} --out /dev/stdout")
    assert (piped.returncode, piped.stdout) == (0, table)
    assert "120 rows" in piped.stderr


def test_a_reader_that_leaves_is_no_error_and_loses_no_other_output(capsys):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    assert main(f"{DENSITY} --out /dev/fd/{writing_end} --grid g.npz".split()) == 141
    os.close(writing_end)
    assert capsys.readouterr().err == "" and np.load("g.npz")["values"].shape == (5, 5)
