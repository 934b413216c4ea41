"""A GPU that runs out of memory, on the harness."""

import gc

import numpy as np
import pytest

import gpukde
from gpukde import backends
from gpukde.backends import automatic, cuda_backend
from tests.cuda_host import fft
from tests.cuda_host.ledger import memory
from tests.samples import mixture

X = mixture(4000, 2)
WEIGHTS = np.random.default_rng(0).lognormal(size=len(X))


@pytest.fixture
def room(harness, monkeypatch):
    """Leaves so many bytes free on a card that "auto" takes for every job."""
    monkeypatch.setattr(backends, "SMALL", 0)
    monkeypatch.setattr(backends, "LARGE", 0)
    monkeypatch.setattr(automatic, "takes_gpu", lambda *_: True)
    gc.collect()
    return lambda free: monkeypatch.setattr(memory, "limit", memory.used + free)


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        ("gaussian", lambda kde: kde.logpdf(X[:40])),
        ("gaussian", lambda kde: kde.gradient(X[:40])),
        ("gaussian", lambda kde: kde.grid(6).values),
        ("triangle", lambda kde: kde.pdf(X[:20])),
        ("triangle", lambda kde: kde.grid(4).values),
    ],
)
def test_rows_that_do_not_fit_go_in_pieces(room, kernel, call):
    def result(backend):
        return call(gpukde.KDE(0.5, kernel=kernel, backend=backend).fit(X, sample_weight=WEIGHTS))

    expected = result("numpy")
    room(X.nbytes)  # The rows fit, but not with their weights.
    np.testing.assert_allclose(result("cuda"), expected, atol=2e-5 * np.abs(expected).max())


def test_points_that_do_not_fit_go_in_pieces(room):
    expected = gpukde.KDE(0.5, backend="numpy").fit(X[:30]).logpdf(X)
    room(X.nbytes)
    found = gpukde.KDE(0.5, backend="cuda").fit(X[:30]).logpdf(X)
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda **named: gpukde.KDE(0.5, **named).fit(X).pdf(X[:40]),
        lambda **named: gpukde.KDE(0.5, **named).fit(X[:, 0]).cdf(X[:40, 0]),
        lambda **named: gpukde.select_bandwidth(X[:300], "ucv", **named).H,
    ],
)
def test_with_no_room_for_pieces_only_auto_turns_to_the_cpu(room, call):
    room(100)
    np.testing.assert_allclose(call(), call(backend="numba"), rtol=2e-5)
    with pytest.raises(MemoryError, match="Out of memory"):
        call(backend="cuda")


def test_a_lattice_is_planned_to_fit(room):
    def nodes():
        with gpukde.explain() as steps:
            gpukde.KDE(0.1, backend="cuda", algorithm="grid").fit(X[:300]).grid(8)
        return np.prod([int(word) for word in steps[0].reason.split() if word.isdigit()][:2])

    whole = nodes()
    room(16 * whole)
    assert nodes() < whole / 2


def test_auto_leaves_a_full_card_alone(harness, monkeypatch):
    monkeypatch.setattr(memory, "limit", memory.used + automatic.LEAST_FREE_BYTES // 2)
    assert backends.choose("auto", 1e12, 1).name == "numba"


def test_plans_are_capped_and_the_users_limit_stays(harness, monkeypatch):
    monkeypatch.setattr(cuda_backend, "MOST_PLAN_BYTES", 10_000)
    backend = cuda_backend.CudaBackend()
    for size in 20, 24, 30, 100:  # The last alone is over the cap.
        backend.irfftn(backend.rfftn(backend.xp.ones((size, size))), (size, size))
        assert fft.plans.get_curr_memsize() <= 10_000
    assert fft.plans.get_memsize() == -1


def test_similar_samples_share_their_plans(harness):
    fft.plans.sizes.clear()
    for seed in range(8):
        rows = np.random.default_rng(seed).normal(size=(1000, 2))
        gpukde.KDE(0.3, backend="cuda", algorithm="grid").fit(rows).grid(8, [(-5, 5)] * 2)
    assert len({shape for _, shape in fft.plans.sizes}) <= 2
