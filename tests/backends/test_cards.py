"""A card is tried before it is trusted, and "auto" takes it only when that pays."""

import inspect
import json
import warnings

import numpy as np
import pytest

import gpukde
from gpukde import backends
from gpukde.backends import Backend, automatic, cards, checks, cuda_backend, rates
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.engine.planning.points import sources_for
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.conftest import STAND_IN
from tests.cuda_host import kernels
from tests.cuda_host.ledger import counting
from tests.samples import mixture

#: These work out no number.
PLUMBING = {"by_chunk", "free_bytes", "side_by_side", "to_host", "wait"}
#: Pairs that would take one core minutes.
LONG_JOB = 1e12


def chosen(pairs, lattice_rows=None):
    return backends.choose("auto", pairs, 1, lattice_rows).name


@pytest.fixture
def broken_kernel(untried_card, monkeypatch):
    """A card whose spreading kernel is off by one part in a million."""
    source = cuda_backend.source
    monkeypatch.setattr(
        cuda_backend,
        "source",
        lambda file: source(file).replace("weight * share", "weight * share * 1.000001"),
    )
    cuda_backend._kernel.cache_clear()
    yield
    cuda_backend._kernel.cache_clear()


def test_every_primitive_has_a_check():
    methods = {name for name, _ in inspect.getmembers(Backend, inspect.isfunction)}
    assert methods - PLUMBING == {check.primitive for check in checks.CHECKS}


def test_the_checks_reach_every_kernel(harness):
    kernels.launches.clear()
    assert not checks.failures(cuda_backend.CudaBackend())
    files = cuda_backend.source_folder().glob("*.cu")
    expected = {name for file in files for name in kernels.names_in(file.read_text())}
    assert {name.split("<")[0] for name in kernels.launches} == expected


def test_a_card_is_tried_once_and_its_rates_are_used(untried_card, monkeypatch):
    assert cards.seconds_to_start() == cards.FIRST_START
    costs = backends.choose("cuda", 0, 1).costs
    (record,) = untried_card.iterdir()
    assert costs == rates.costs_of(rates.Rates(**json.loads(record.read_text())["rates"]))

    cards.started.clear()  # as in another process
    assert cards.seconds_to_start() == cards.START
    with counting() as ledger:
        assert backends.choose("cuda", 0, 1).costs == costs
    assert not ledger.grids

    cards.started.clear()
    monkeypatch.setattr(STAND_IN.cuda.runtime, "driverGetVersion", lambda: 13010)
    cards.current()
    assert len(list(untried_card.iterdir())) == 2


@pytest.mark.parametrize("damage", ["", "[]", '{"description": "", "failures": [], "rates": {}}'])
def test_a_damaged_record_is_made_again(untried_card, monkeypatch, damage):
    monkeypatch.setattr(checks, "CHECKS", checks.CHECKS[:1])
    monkeypatch.setattr(rates, "measured", lambda _: rates.ESTIMATED)
    cards.current()
    (record,) = untried_card.iterdir()
    whole = record.read_text()
    record.write_text(damage)
    cards.started.clear()
    assert not cards.current().fault and record.read_text() == whole


def test_nowhere_to_keep_a_record(untried_card):
    untried_card.parent.touch()  # A file in the place of a folder stops even the superuser.
    assert backends.choose("cuda", 0, 1).name == "cuda"


def test_a_wrong_kernel_keeps_the_card_out_of_use(broken_kernel):
    with pytest.warns(UserWarning, match=r"spread .* is off by 1.0e-06.* CPU is used") as warned:
        assert [chosen(LONG_JOB) for _ in range(3)] == ["numba"] * 3
    assert len(warned) == 1
    cards.started.clear()  # Another process reads the failure from the disk.
    with pytest.raises(ValueError, match=r"failed gpukde's check: spread .*info --check"):
        gpukde.KDE(backend="cuda").fit([0, 1])


def test_arrays_on_a_wrong_card_are_summed_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(cards, "started", {0: cards.Card("It", ["a fault"], rates.ESTIMATED)})
    monkeypatch.setattr(automatic, "history", type(automatic.history)())
    up, down = gpu
    X = mixture(100, 2)
    with pytest.warns(UserWarning, match="a fault"), gpukde.explain() as steps:
        logs = down(gpukde.KDE(np.eye(2)).fit(up(X)).logpdf(up(X)))
    assert {step.backend for step in steps} == {"numpy"}
    np.testing.assert_allclose(logs, oracle.logpdf(X, np.eye(2), X), atol=1e-5)


def test_a_check_that_cannot_run_is_a_failure_that_is_not_kept(untried_card, monkeypatch):
    monkeypatch.delattr(STAND_IN.fft, "rfftn")
    with pytest.raises(ValueError, match="check: AttributeError"):
        backends.choose("cuda", 0, 1)
    assert not untried_card.exists()


def test_a_passing_failure_to_reach_the_gpu_is_forgotten(harness, monkeypatch):
    cuda_backend._first_contact.cache_clear()
    with monkeypatch.context() as busy, warnings.catch_warnings(action="error"):
        busy.setattr(STAND_IN.cuda.runtime, "getDeviceCount", lambda: 1 / 0)
        assert chosen(LONG_JOB) == "numba"
    assert chosen(LONG_JOB) == "cuda"


def test_short_jobs_never_load_cupy(untried_card, monkeypatch):
    monkeypatch.setattr(cuda_backend, "load_cupy", lambda: pytest.fail("CuPy was loaded"))
    assert {chosen(1e12, lattice_rows=2_000_000) for _ in range(1000)} == {"numba"}
    sample = prepare(mixture(500_000, 2), None, None, Settings(n_jobs=1))
    assert sources_for(sample, sample.rows).backend.name == "numba"
    assert PairSums(sample, 1e-4, searching=True).sources.backend.name == "numba"


def test_long_jobs_start_the_gpu_once_they_add_up_to_its_start(untried_card, monkeypatch):
    monkeypatch.setattr(checks, "CHECKS", [])
    monkeypatch.setattr(rates, "measured", lambda _: rates.ESTIMATED)
    twelve_seconds = 3e10
    assert [chosen(twelve_seconds) for _ in range(3)] == ["numba", "numba", "cuda"]
    assert chosen(1e12, lattice_rows=2_000_000) == "cuda"
    cards.started.clear()  # In another process, the kernels are already compiled.
    assert chosen(twelve_seconds) == "cuda"


def test_a_slow_link_keeps_lattices_on_the_cpu(harness):
    cards.started[0] = cards.started[0]._replace(rates=rates.ESTIMATED._replace(byte=10.0))
    assert (chosen(1e12, lattice_rows=2_000_000), chosen(1e12)) == ("numba", "cuda")
