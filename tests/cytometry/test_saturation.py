"""Which events are at a channel's floor or ceiling."""

import numpy as np
import pytest

from gpukde.cytometry import gate_populations
from tests.fcs_files import fcs_bytes

r = np.random.default_rng(0)
TWO = np.r_[
    300 * np.exp(0.3 * r.normal(size=(3000, 2))), 3e4 * np.exp(0.3 * r.normal(size=(2000, 2)))
]
WIDE = r.lognormal(11.5, 1, (20_000, 1))


@pytest.mark.parametrize("stated", [1024, 32768, "NA"])
@pytest.mark.parametrize("events", [TWO, TWO.round()], ids=["smooth", "rounded"])
def test_floats_above_the_range_are_ordinary_events(read, stated, events):
    result = gate_populations(read(fcs_bytes(events, {"$P1R": stated, "$P2R": stated})))
    assert [(count.events, count.at_limit) for count in result.counts[0]] == [(3000, 0), (2000, 0)]


@pytest.mark.parametrize(
    ("ceiling", "stated", "bits"),
    [
        (262143, 2**18, None),
        (258000.5, 2**18, None),
        (65535, 2**18, None),
        (262143, 1024, None),
        (262143, "NA", None),
        (262100, 2**18, [32]),
    ],
)
def test_a_pile_at_the_top_is_saturation_wherever_it_is(read, ceiling, stated, bits):
    events = np.minimum(WIDE.round(), ceiling)
    sample = read(fcs_bytes(events, {"$P1R": stated}, bits=bits))
    assert (sample.at_limit() == (events[:, 0] == ceiling)).all()


def test_a_pile_near_the_range_may_have_events_above_it_or_be_smeared(read):
    events = np.minimum(WIDE, 260000)
    events[:5] = 3e5
    assert (read(fcs_bytes(events)).at_limit() == (events[:, 0] == 260000)).all()
    smeared = np.minimum(WIDE, np.random.default_rng(1).normal(260000, 50, WIDE.shape))
    at_limit = read(fcs_bytes(smeared)).at_limit()
    assert at_limit[WIDE[:, 0] > 261000].all() and not at_limit[WIDE[:, 0] < 259000].any()


def test_a_pile_under_the_range_makes_no_population(read):
    sample = read(fcs_bytes(np.minimum(WIDE[:4000], 258000)))
    ((only,),) = gate_populations(sample).counts
    assert (only.events, only.at_limit) == (4000, (WIDE[:4000] >= 258000).sum())


def test_no_pile_is_seen_in_codes_beads_or_an_even_spread(read):
    r = np.random.default_rng(0)
    n = 20_000
    columns = [r.random(n) < 0.95, r.normal(25e4, 1e3, n), r.uniform(0, 26e4, n), r.poisson(20, n)]
    assert not read(fcs_bytes(np.column_stack(columns))).at_limit().any()


@pytest.mark.parametrize("floor", [0, -111.0])
def test_a_pile_at_the_floor_of_floats_is_at_the_limit_and_makes_no_population(read, floor):
    events = np.maximum(np.random.default_rng(0).normal(floor + 150, 200, (4000, 1)).round(), floor)
    ((only,),) = gate_populations(read(fcs_bytes(events))).counts
    assert (only.events, only.at_limit) == (4000, (events == floor).sum())
