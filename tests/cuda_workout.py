"""A short run through every CUDA kernel, for the compiler check and for compute-sanitizer."""

import numpy as np

import gpukde
from gpukde.backends import checks, cuda_backend
from tests.samples import case


def workout():
    for d, kind in (1, "ties"), (3, "cauchy"), (20, "weights"):
        X, H, weights = case(kind, 700, d)
        P = np.r_[X[:400], X[:2] + 1e4]
        for route in ["pruned", "grid"] if d <= 3 else ["direct"]:
            settings = {"backend": "cuda", "algorithm": route}
            kde = gpukde.KDE(H, **settings).fit(X, sample_weight=weights)
            assert np.isfinite(kde.logpdf(P)).all()
            if d == 3:
                assert np.isfinite(kde.hessian(P)).all()
                assert np.isfinite(gpukde.criterion(X, "bcv", [H, 2 * H], **settings)).all()
        if d <= 3:
            assert (
                gpukde.KDE(H, backend="cuda", algorithm="scatter").fit(X).grid(9).values.max() >= 0
            )
    X, H, _ = case("mixture", 300, 8)
    assert np.isfinite(gpukde.KDE(H, backend="cuda", algorithm="matmul").fit(X).logpdf(X)).all()
    X = case("mixture", 300, 2).X
    assert (
        gpukde.KDE(1.0, backend="cuda", algorithm="pruned").fit(np.r_[X, -X]).pdf(np.r_[X, X]).min()
        > 0
    )
    settings = {"backend": "cuda", "algorithm": "pruned", "kernel": "double-exponential"}
    assert np.isfinite(gpukde.KDE(0.3, **settings).fit(X).logpdf(np.r_[X, X[:2] + 1e4])).all()
    assert gpukde.KDE(0.3, **settings | {"kernel": "biweight"}).fit(X).pdf(X).min() > 0
    for check in checks.CHECKS:  # Only a large job would take these.
        if check.primitive in ("curve_keys", "run_moments", "depth_sums"):
            assert check.error(cuda_backend.CudaBackend()) <= check.allowed
    settings |= {"algorithm": "scatter", "kernel": "triangle"}
    assert gpukde.KDE(0.3, **settings).fit(X[:, 0]).grid(99).values.max() > 0
    gpukde.select_bandwidth(case("mixture", 300, 2).X, "ucv", backend="cuda", algorithm="pruned")
    assert np.isfinite(gpukde.entropy(X, backend="cuda").value)


if __name__ == "__main__":
    workout()
