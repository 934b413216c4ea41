"""Score the information measures against known values, beside the nearest-neighbour estimators.

Usage: python -m benchmarks.study_information [--rows 10000] [--repeats 100] [CASE ...]

The peers are Kozachenko and Leonenko's for the entropy, Kraskov's first for the mutual information,
and the same distances' for the divergence, each with 3 neighbours.
"""

import argparse

import numpy as np
from scipy import stats
from scipy.spatial import KDTree
from scipy.special import digamma, ndtr

import gpukde

NEIGHBOURS = 3
#: A true value is the mean of the true log densities over so many rows.
TRUTH_ROWS = 2_000_000


def distances(X, P=None):
    """To the third nearest row, in the maximum norm. With no P, from each row to the others."""
    return KDTree(X).query(X if P is None else P, [NEIGHBOURS + (P is None)], p=np.inf)[0][:, 0]


def kozachenko_leonenko(X):
    n, d = X.shape
    return digamma(n) - digamma(NEIGHBOURS) + d * np.log(2 * distances(X)).mean()


def kraskov(X, Y):
    X, Y = X / X.std(axis=0), Y / Y.std(axis=0)
    radii = np.nextafter(distances(np.hstack([X, Y])), 0)
    counts = [KDTree(Z).query_ball_point(Z, radii, p=np.inf, return_length=True) for Z in (X, Y)]
    return digamma(len(X)) + digamma(NEIGHBOURS) - digamma(counts).sum(axis=0).mean()


def neighbours_divergence(X1, X2):
    ratios = distances(X2, X1) / distances(X1)
    return X1.shape[1] * np.log(ratios).mean() + np.log(len(X2) / (len(X1) - 1))


class Copula:
    """Normal columns with one correlation, each then given this distribution."""

    def __init__(self, d, correlation, margin=None):
        self.d, self.margin = d, margin or stats.norm()
        self.S = np.eye(d) + correlation * (1 - np.eye(d))

    def draw(self, n, random):
        return self.margin.ppf(ndtr(random.multivariate_normal(np.zeros(self.d), self.S, n)))

    def logpdf(self, X, columns):
        z = stats.norm.ppf(self.margin.cdf(X[:, columns]))
        joint = stats.multivariate_normal(cov=self.S[np.ix_(columns, columns)]).logpdf(z)
        return joint + (self.margin.logpdf(X[:, columns]) - stats.norm.logpdf(z)).sum(axis=1)


class Mixture:
    """Components with independent columns of one distribution, each moved and scaled."""

    def __init__(self, shares, centres, widths, shape=None):
        self.shares, self.centres, self.widths = map(np.array, (shares, centres, widths))
        self.d, self.shape = self.centres.shape[1], shape or stats.norm()

    def draw(self, n, random):
        k = random.choice(len(self.shares), n, p=self.shares)
        return self.centres[k] + self.widths[k, None] * self.shape.rvs((n, self.d), random)

    def logpdf(self, X, columns):
        parts = [
            share * (self.shape.pdf((X - centre)[:, columns] / width) / width).prod(axis=1)
            for share, centre, width in zip(self.shares, self.centres, self.widths, strict=True)
        ]
        with np.errstate(divide="ignore"):
            return np.log(sum(parts))


class Curve:
    """y is a function of a normal x, with a little noise."""

    d = 2

    def __init__(self, function, noise):
        self.function, self.noise = function, noise

    def draw(self, n, random):
        x = random.normal(size=n)
        return np.column_stack([x, self.function(x) + random.normal(0, self.noise, n)])

    def logpdf(self, X, columns):
        x, y = X.T
        if columns == [1]:
            nodes, line = np.linspace(y.min(), y.max(), 2001), np.linspace(-6, 6, 2001)
            given_x = stats.norm.pdf(nodes[:, None], self.function(line), self.noise)
            density = given_x @ stats.norm.pdf(line) * (line[1] - line[0])
            return np.log(np.interp(y, nodes, density))
        of_y = stats.norm.logpdf(y, self.function(x), self.noise)
        return stats.norm.logpdf(x) + (columns != [0]) * of_y


class Student:
    """The multivariate t, whose columns are uncorrelated but share their scale."""

    def __init__(self, d, freedom):
        self.d, self.freedom = d, freedom

    def draw(self, n, random):
        return stats.multivariate_t(np.zeros(self.d), df=self.freedom).rvs(n, random)

    def logpdf(self, X, columns):
        return stats.multivariate_t(np.zeros(len(columns)), df=self.freedom).logpdf(X[:, columns])


CENTRES = np.array([[0, 0, 0], [3, 3, -2], [-1, 3, 2]])
CASES = {"wave": Curve(lambda x: np.sin(3 * x), 0.2)}
for d in 1, 2, 3:
    CASES |= {
        f"normal{d}": Copula(d, 0.6),
        f"lognormal{d}": Copula(d, 0.3, stats.lognorm(1)),
        f"exponential{d}": Copula(d, 0, stats.expon()),
        f"mixture{d}": Mixture([0.5, 0.3, 0.2], CENTRES[:, :d], [1, 0.6, 0.25]),
        f"skewed-mixture{d}": Mixture([0.6, 0.4], CENTRES[:2, :d], [0.5, 0.3], stats.gamma(4)),
    }
# The method's constants were not chosen on these.
FOUR = np.array([[0, 0, 0], [2.5, -1, 1], [-2, -2, 3], [1, 4, -2]])
CASES |= {
    "weibull-mixture1": Mixture([0.7, 0.3], FOUR[::2, :1], [1, 0.4], stats.dweibull(1.5)),
    "beta2": Copula(2, -0.7, stats.beta(2, 5)),
    "parabola": Curve(lambda x: x**2, 0.5),
    "laplace-mixture2": Mixture(
        [0.4, 0.3, 0.2, 0.1], FOUR[:, :2], [1, 0.5, 0.7, 0.3], stats.laplace()
    ),
    "student3": Student(3, 4),
    "gumbel-mixture3": Mixture([0.4, 0.3, 0.2, 0.1], FOUR, [0.8, 0.5, 0.7, 0.4], stats.gumbel_r()),
}


def measures(case):
    """By name: the true value, and ours and the peer's as functions of two samples."""
    every = list(range(case.d))
    X = case.draw(TRUTH_ROWS, np.random.default_rng(0))
    logs = case.logpdf(X, every)
    found = {
        "entropy": (
            -logs.mean(),
            lambda X, _: gpukde.entropy(X),
            lambda X, _: kozachenko_leonenko(X),
        )
    }
    if case.d > 1:
        found["mutual information"] = (
            (logs - case.logpdf(X, [0]) - case.logpdf(X, every[1:])).mean(),
            lambda X, _: gpukde.mutual_information(X[:, :1], X[:, 1:]),
            lambda X, _: kraskov(X[:, :1], X[:, 1:]),
        )
    # The second sample is the first's distribution, stretched about 0.
    stretch = 1.3
    found["divergence"] = (
        (logs - case.logpdf(X / stretch, every)).mean() + case.d * np.log(stretch),
        lambda X1, X2: gpukde.divergence(X1, stretch * X2),
        lambda X1, X2: neighbours_divergence(X1, stretch * X2),
    )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    print("case, measure, truth, our bias, our RMSE, the peer's RMSE, share within 2 errors")
    for name in options.cases:
        case = CASES[name]
        random = np.random.default_rng([2029, *name.encode()])
        pairs = [[case.draw(options.rows, random) for _ in "12"] for _ in range(options.repeats)]
        for measure, (truth, ours, peer) in measures(case).items():
            if np.isinf(truth):  # The stretched density is 0 at some of the rows.
                continue
            found = [ours(*pair) for pair in pairs]
            errors = np.array([each.value for each in found]) - truth
            theirs = np.array([peer(*pair) for pair in pairs]) - truth
            covered = np.mean(np.abs(errors) <= [2 * each.standard_error for each in found])
            figures = truth, errors.mean(), *np.sqrt(np.mean([errors**2, theirs**2], axis=1))
            print(
                f"{name:16} {measure:19}",
                *(f"{x:8.4f}" for x in figures),
                f"{covered:5.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
