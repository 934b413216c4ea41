"""Each kind of file."""

import numpy as np
import pyarrow.parquet
import pytest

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
