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


def test_no_rows_make_no_blocks():
    assert list(row_blocks("rows", 0, 1.4e6)) == []


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test moves."""
    now = [0.0]
    monkeypatch.setattr(progress, "perf_counter", lambda: now[0])
    return now


def work(clock, label, seconds):
    with progress.Progress(label, len(seconds)) as bar:
        for each in seconds:
            clock[0] += each
            bar.advance()


def test_long_work_says_once_how_long_it_will_take(clock, caplog):
    work(clock, "pair sums", [9, 0.2, 9, *[0.2] * 100])  # Compiling is no guide.
    work(clock, "climbing", [5, 5, 5, *[0.01] * 100])  # Nor are the first climbs to end.
    assert not caplog.messages
    work(clock, "pair sums", [1] * 603)
    assert caplog.messages == ["gpukde: expect about 10 minutes for pair sums"]


def test_a_forecast_counts_the_passes_to_come(clock, caplog):
    with progress.expecting("a search", 3600, of="pair sums"):
        work(clock, "kernel sums", [2] * 3)
        for _ in range(2):
            work(clock, "pair sums", [1] * 3)
    assert caplog.messages == ["gpukde: expect about 3 hours for a search"]


def test_the_bar_of_a_sum_over_pairs_ends_at_its_total(monkeypatch):
    bars = []
    monkeypatch.setattr(progress.Progress, "__exit__", lambda bar, *error: bars.append(bar))
    monkeypatch.setattr(driver, "MOST_OPERATIONS", 1 << 18)
    X = np.random.default_rng(0).normal(size=(1280, 4))
    gpukde.criterion(X, "ucv", [1.0], backend="numpy", algorithm="direct")
    assert bars[-1].done == pytest.approx(bars[-1].total, rel=0.06)
