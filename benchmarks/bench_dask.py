"""2e8 rows on two worker processes of 1 GB each, beside the same job in memory."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import gpukde
from tests.samples import mixture

BLOCKS, ROWS = 100, 2_000_000


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, r = tmp_path_factory.mktemp("blocks"), np.random.default_rng(0)
    pool = mixture(8 * ROWS, 2, seed=24)
    for k in range(BLOCKS):  # Drawing each block afresh would take longer than the benchmark.
        np.save(folder / f"{k}.npy", pool[k % 8 * ROWS :][:ROWS] + r.normal(0, 0.2, (ROWS, 2)))
    yield [folder / f"{k}.npy" for k in range(BLOCKS)]
    for path in folder.iterdir():
        path.unlink()


def job(X):
    kde = gpukde.KDE("ucv").fit(X)
    return kde.bandwidth_.h, kde.grid()


@pytest.mark.parametrize("where", ["in memory", "two workers"])
def test_ucv_and_a_grid(timed, files, where):
    group = "full-matrix UCV and a grid, n = 2e8, d = 2"
    if where == "in memory":
        X = np.concatenate([np.load(path, "r") for path in files])
        timed(group, where, lambda: job(X), error=lambda found: f"h {found[0].round(6)}", rounds=2)
        return
    X = da.concatenate(
        [da.from_delayed(dask.delayed(np.load)(path, "r"), (ROWS, 2), float) for path in files]
    )
    options = {"memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):

        def remark(found):
            """Over the warm-up and both rounds."""
            sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
            peaks = client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
            return (
                f"h {found[0].round(6)}; a worker sent {max(sent.values()) / 3e6:.0f} MB a job "
                f"and peaked at {max(peaks.values()) / 1e6:.0f} MB "
            )

        timed(group, where, lambda: job(X), error=remark, target="<= 2", rounds=2)
