"""What common jobs ask of a GPU, as counted on the harness and in the machine code for an H100."""

import numpy as np
import pytest

import gpukde
from gpukde.backends import cards, cuda_backend, cuda_instances
from gpukde.backends.base import Frame, Summand
from gpukde.backends.rates import ESTIMATED
from gpukde.data.sources import placed
from gpukde.engine import tiles
from gpukde.engine.driver import TileDriver
from gpukde.runtime.progress import Progress, paced
from tests import gpu_plans, oracle
from tests.conftest import HAS_GPU
from tests.cuda_host import machine_code
from tests.cuda_host.ledger import counting
from tests.known import assert_matrix_close
from tests.samples import case, mixture, normal_reference

pytestmark = pytest.mark.usefixtures("harness")
N = 100_000
X = mixture(N, 2)


def launches_of(ledger, kernel):
    return [blocks for name, blocks in ledger.grids if name.startswith(kernel)]


@pytest.mark.parametrize("bandwidth", [0.1, normal_reference(X)], ids=["h", "H"])
def test_density_at_own_rows(bandwidth):
    def counted(rows):
        with counting() as ledger:
            gpukde.KDE(bandwidth, backend="cuda").fit(rows).pdf(rows.copy())
        return ledger

    counted(X[:10])  # The first contact with the card is not part of the job.
    ledger = counted(X)
    assert [size for size in ledger.uploads if size > X.nbytes / 10] == [X.nbytes]
    assert len(ledger.synchronisations) <= 4 and len(ledger.calls) <= 40
    assert not ledger.tall_reductions
    # Two and three copies of the rows take the same lattice, so the difference is for the rows.
    twice, thrice = (counted(np.tile(X, (copies, 1))).moved for copies in (2, 3))
    assert twice < thrice and twice + (thrice - twice) * (1e7 / N - 2) < 3e9


@pytest.mark.parametrize("row", [0, 1, -1])
def test_rows_edited_after_the_fit_are_other_points(row):
    rows = X[:300].copy()
    kde = gpukde.KDE(np.eye(2), backend="cuda").fit(rows)
    rows[row, 1] += 1
    np.testing.assert_allclose(kde.logpdf(rows), oracle.logpdf(X[:300], np.eye(2), rows), atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "ucv"])
def test_choosing_a_bandwidth(method):
    with counting() as ledger:
        gpukde.KDE(method, backend="cuda").fit(X)
    assert len(ledger.synchronisations) <= 25 and len(ledger.calls) <= 250
    assert not ledger.tall_reductions


@pytest.mark.skipif(HAS_GPU, reason="the harness counts calls, and a GPU's arrays bypass it")
def test_rows_on_the_device_meet_no_tall_reduction(gpu):
    up, _ = gpu
    with counting() as ledger:
        kde = gpukde.KDE().fit(up(X))
        kde.pdf(up(X))
        kde.gradient(up(X[:40_000]))
    assert not ledger.tall_reductions and max(ledger.uploads) < X.nbytes / 2


@pytest.mark.parametrize("form", ["scalar", "full"])
def test_a_search_keeps_its_order_and_its_boxes(form):
    with counting() as ledger:
        gpukde.select_bandwidth(X[:600], "ucv", form=form, backend="cuda", algorithm="pruned")
    sums = len(launches_of(ledger, "tile_sums"))
    assert ledger.calls.count("arange") <= (
        1 if form == "scalar" else sums / 2
    )  # An order begins so.
    assert len(launches_of(ledger, "bounds")) <= sums * (1 / 3 if form == "scalar" else 0.8)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_boxes_that_are_carried_over_hold_their_rows(offset):
    backend = cuda_backend.CudaBackend()
    rows = backend.to_device(X[:1000] + offset)
    kept = tiles.KeptBounds(backend, rows, 100, growth=0.5)
    kept.ends(Frame(np.zeros(2), np.array([[2, 0], [1, 3.0]])), 100)
    frame = Frame(np.zeros(2), np.array([[5, 0], [2, 7.0]]))
    with counting() as ledger:
        low, high = kept.ends(frame, 300).transpose(1, 0, 2)
    assert not ledger.calls
    tight_low, tight_high = backend.to_host(backend.bounds(rows, frame, 300)).transpose(1, 0, 2)
    assert (low <= tight_low).all() and (high >= tight_high).all()
    assert (high - low < 1.2 * (tight_high - tight_low)).all()


def test_one_chosen_tile_among_many_fills_the_card():
    backend = cuda_backend.CudaBackend()
    sources = placed(backend, X[:10_240], None)
    tree = tiles.tree_over(sources, np.eye(2), backend.xp.zeros(1), is_ordered=False)
    driver = TileDriver(backend, tree, Summand(), Progress("sums"))
    job = driver.tiled(backend.xp.zeros((backend.width * backend.tile, 2)), backend.tile, np.inf)
    with counting() as ledger:
        driver.run(job, np.arange(backend.width) == 7, np.float32)
    assert launches_of(ledger, "tile_sums") == [sources.n // backend.leaf]


def test_no_batch_is_a_small_leftover():
    assert list(paced(101, 100)) == [slice(0, 101)]


def machine_code_of(*names, file="sums.cu"):
    return machine_code.disassembled(machine_code.compiled(cuda_backend.source(file), names, 90))


@pytest.mark.parametrize(("d", "most"), [(2, 6.5), (3, 8.5)])
@pytest.mark.parametrize("algorithm", ["direct", "pruned"])
def test_instructions_for_a_pair(d, most, algorithm):
    rows = mixture(600, d)
    with counting() as ledger:
        gpukde.KDE(1.0, backend="cuda", algorithm=algorithm).fit(rows).pdf(rows)
    (name,) = {name for name, _ in ledger.grids if "float" in name}
    (instructions,) = machine_code_of(name)
    assert 2 * d + 2 <= machine_code.instructions_per_exponential(instructions) <= most


def test_a_curve_of_many_bandwidths_is_in_float32_and_within_its_promise():
    rows = X[:700]
    widths = np.geomspace(1, 4, 32)
    with counting() as ledger:
        found = gpukde.criterion(rows, "ucv", widths, backend="cuda", algorithm="direct")
    exact = gpukde.criterion(rows, "ucv", widths[::8], backend="numpy", rtol=0)
    np.testing.assert_allclose(found[::8], exact, rtol=1e-5)
    (name,) = {name for name, _ in ledger.grids if "sums" in name}
    (instructions,) = machine_code_of(name)
    assert machine_code.instructions_per_exponential(instructions) < 6
    assert not machine_code.uses_local_memory(instructions)


def test_the_largest_kernels_use_no_local_memory():
    """test_cuda_source.py has the usual ones."""
    # A search in the most columns has the most sums in each launch.
    _, _, batch = cuda_instances.batches(Summand(tuple((k, k) for k in range(64))), 64)[0]
    monomials = ", ".join(f"Monomial<{j}, {k}>" for j, k in batch.monomials)
    sums = machine_code_of(
        "tile_sums<Totals<float, 64, 0, 1>, 1, true>",
        f"tile_sums<Totals<double, 64, 2, 1, {monomials}>, 1, true>",
        "largest_terms<64>",
    )
    splines = [f"{name}<{d}, 12>" for name in ("spread", "gather") for d in (2, 3)]
    lattices = machine_code_of(*splines, file="lattices.cu")
    assert not any(map(machine_code.uses_local_memory, sums + lattices))


@pytest.mark.parametrize(
    ("job", "kind", "d"),
    [
        (gpu_plans.own_rows, "cauchy", 2),
        (gpu_plans.own_rows, "cauchy", 3),
        (gpu_plans.ucv_search, "cauchy", 1),
        (gpu_plans.ucv_search, "cauchy", 2),
        (gpu_plans.ucv_search, "lognormal", 3),
        (gpu_plans.ucv_search, "mixture", 4),
        (gpu_plans.plugin_pilot, "cauchy", 2),
    ],
)
def test_slow_float64_is_predicted_to_cost_at_most_three_times(job, kind, d):
    rows, H, _ = case(kind, 10**6, d)
    with np.errstate(all="ignore"):
        fast, slow = (
            sum(seconds for _, seconds in job(rows, H, rates))
            for rates in (ESTIMATED, gpu_plans.SLOW_FLOAT64)
        )
    assert 0 < slow <= 3 * fast


def test_a_search_in_float32_finds_the_minimum_among_crowded_rows():
    rows = mixture(1500, 1)
    cards.started[0] = cards.started[0]._replace(rates=gpu_plans.SLOW_FLOAT64)
    with gpukde.explain() as steps:
        found = gpukde.select_bandwidth(rows, "ucv", backend="cuda", algorithm="pruned")
    assert steps[-1].precision == "float32"
    assert_matrix_close(found.H, gpukde.select_bandwidth(rows, "ucv", backend="numpy").H, 1e-3)
