"""The planner's choice beside each route that could be asked for."""

import pytest

import gpukde
from tests.samples import mixture, normal_reference

#: Routes predicted to take longer than this many seconds, or times the best, are not run.
SECONDS, TIMES = 3, 8
JOBS = {
    "pdf": lambda X, H, settings: gpukde.KDE(H, **settings).fit(X).pdf(X),
    "grid": lambda X, H, settings: gpukde.KDE(H, **settings).fit(X).grid(),
    "criterion": lambda X, H, settings: gpukde.criterion(X, "ucv", [H], **settings),
}
CASES = [
    (job, d, 10**power)
    for job in JOBS
    for d in ([1, 2, 3] if job == "grid" else range(1, 9))
    for power in range(1, 8 if d <= 3 else 6)
]
_predictions = {}


@pytest.mark.parametrize("route", ["auto", "direct", "pruned", "grid", "scatter"])
@pytest.mark.parametrize(("job", "d", "n"), CASES)
def test_choice(timed, job, d, n, route):
    if (route == "grid" and d > 3) or (route == "scatter" and job != "grid"):
        pytest.skip("does not apply")
    X = mixture(max(n, 20), d, seed=14)
    X, H = X[:n], normal_reference(X)
    if route == "auto":
        with gpukde.explain() as steps:
            JOBS[job](X, H, {})
        _predictions[job, d, n] = steps[0]
    step = _predictions[job, d, n]
    best = step.estimates[step.route]
    predicted = step.estimates.get(route, 0 if n <= 10**5 else 100 * best)
    if route != "auto" and predicted > min(SECONDS, max(TIMES * best, 0.05)):
        pytest.skip("far too slow")
    timed(
        f"{job}, n = {n:.0e}, d = {d}",
        route if route != "auto" else f"auto: {step.route}",
        lambda: JOBS[job](X, H, {"algorithm": route}),
        rounds=int(min(100, 2 + 0.2 / (best + 1e-3))),
        target=None if route == "auto" else ">= 0.667",
    )
