from gpukde.runtime.settings import Settings


def test_an_exact_sum_takes_every_pair_at_the_finest_tolerance():
    exact, default = Settings(rtol=0), Settings()
    assert (exact.route, exact.tolerance) == ("direct", 1e-12)
    assert (default.route, default.tolerance) == ("auto", 1e-5)
