import numpy as np
import pytest

import gpukde
from gpukde.engine import driver
from gpukde.runtime import progress
from gpukde.runtime.progress import paced, row_blocks


@pytest.mark.parametrize("n", [1, 1000])
def test_batches_cover_each_row_once(n):
    for parts in list(paced(n, 3)), list(row_blocks("rows", n, 1.4e6)):
        assert [row for part in parts for row in range(n)[part]] == list(range(n))
        assert len(parts) > 1 or n == 1


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test moves."""
    now = [0.0]
    monkeypatch.setattr(progress, "perf_counter", lambda: now[0])
    return now


def work(clock, label, steps, seconds_each, first=None):
    with progress.Progress(label, steps) as bar:
        for step in range(steps):
            clock[0] += first if first and not step else seconds_each
            bar.advance()


def test_long_work_says_once_how_long_it_will_take(clock, caplog):
    work(clock, "sums", 100, 0.1, first=60)  # Compiling is no guide.
    assert not caplog.messages
    work(clock, "sums", 602, 1.0)
    assert caplog.messages == ["gpukde: expect about 10 minutes for sums"]


def test_a_forecast_counts_the_passes_to_come(clock, caplog):
    with progress.expecting("a search", 3600, of="sums"):
        work(clock, "sorting", 3, 1.0)
        for _ in range(2):
            work(clock, "sums", 3, 1.0)
    assert caplog.messages == ["gpukde: expect about 3 hours for a search"]


def test_the_bar_of_a_sum_over_pairs_ends_at_its_total(monkeypatch):
    bars = []
    monkeypatch.setattr(progress.Progress, "__exit__", lambda bar, *error: bars.append(bar))
    monkeypatch.setattr(driver, "MOST_OPERATIONS", 1 << 18)
    X = np.random.default_rng(0).normal(size=(1280, 4))
    gpukde.criterion(X, "ucv", [1.0], backend="numpy", algorithm="direct")
    assert bars[-1].done == pytest.approx(bars[-1].total, rel=0.06)
