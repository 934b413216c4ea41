"""The command line on large files: time and peak memory, beside pandas and Polars with KDEpy."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from benchmarks.bench_process import PEAK, finish

#: The density at each row of X, interpolated from KDEpy's grid.
KDEPY = """
from KDEpy import FFTKDE
from scipy.ndimage import map_coordinates
Z = X / X.std(axis=0)
nodes, values = FFTKDE(bw=len(Z) ** (-1 / 6)).fit(Z).evaluate(256)
places = (Z - nodes[0]) / (nodes[-1] - nodes[0]) * 255
density = map_coordinates(values.reshape(256, 256), places.T, order=1) / X.std(axis=0).prod()
"""
PANDAS = f"""
import pandas
frame = pandas.read_{{format}}("{{source}}")
X = frame[["a", "b"]].to_numpy()
{KDEPY}
frame.assign(density=density).to_{{format}}("{{target}}", index=False)
"""
POLARS = f"""
import polars
frame = polars.read_{{format}}("{{source}}")
X = frame["a", "b"].to_numpy()
{KDEPY}
frame.with_columns(density=density).write_{{format}}("{{target}}")
"""
GPUKDE = """
from gpukde.cli import main
assert main("density {source} -c a b --bandwidth normal --out {target} --force".split()) == 0
"""


@pytest.fixture(scope="module", params=[10**6, 10**7], ids=["1e6", "1e7"])
def folder(request, tmp_path_factory):
    """It holds two columns of numbers with five decimals, as in.csv and in.parquet."""
    random = np.random.default_rng(0)
    columns = {"a": random.gamma(9, 5, request.param), "b": random.normal(0, 3, request.param)}
    table = pa.table({name: values.round(5) for name, values in columns.items()})
    folder = tmp_path_factory.mktemp(f"{request.param:,} rows", numbered=False)
    pyarrow.csv.write_csv(table, folder / "in.csv")
    pyarrow.parquet.write_table(table, folder / "in.parquet")
    yield folder
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("program", ["gpukde", "polars", "pandas"])
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_file_to_file(timed, folder, file_format, program):
    code = {"gpukde": GPUKDE, "pandas": PANDAS, "polars": POLARS}[program]
    code = code.format(format=file_format, source=f"in.{file_format}", target=f"out.{file_format}")
    megabytes = (folder / f"in.{file_format}").stat().st_size / 1e6

    def peak(output):
        return f"peak {int(output.split()[-1]) / 976.5:.0f} MB"

    timed(
        f"{folder.name}, {file_format} of {megabytes:.0f} MB, in a new process",
        program,
        partial(finish, f"os.chdir('{folder}')\n{code}\n{PEAK}", imports="import os;"),
        error=peak,
        rounds=1,
    )
