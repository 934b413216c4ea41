"""Write FCS files, and simulate a plate. The benchmarks use them too."""

import sys
from pathlib import Path

import numpy as np
import pytest

REAL = Path(__file__).parents[2] / "shared" / "fcs"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason="the real FCS files are not here")
OTHERS_GATES = REAL.parent / "gates"
needs_gates = pytest.mark.skipif(not OTHERS_GATES.is_dir(), reason="the real gates are not here")


def fcs_bytes(
    events, keywords=(), *, bits=None, order="<", version="3.1", delimiter="/", header=True
):
    """Floats, or with `bits` integers of those widths. A keyword of None is left out."""
    n, d = events.shape
    text = {
        "$MODE": "L",
        "$DATATYPE": "F" if bits is None else "I",
        "$PAR": d,
        "$TOT": n,
        "$NEXTDATA": 0,
    }
    text["$BYTEORD"] = "1,2,3,4" if order == "<" else "4,3,2,1"
    for k, width in enumerate(bits or [32] * d, 1):
        text |= {
            f"$P{k}N": f"FL{k}",
            f"$P{k}B": width,
            f"$P{k}E": "0,0",
            f"$P{k}R": 2**width if bits else 2**18,
        }
    if bits is None:
        data = events.astype(order + "f4").tobytes()
    else:
        each = events.astype("<u8").view(np.uint8).reshape(n, d, 8)
        data = np.hstack(
            [each[:, k, : b // 8][:, :: 1 if order == "<" else -1] for k, b in enumerate(bits)]
        ).tobytes()
    start, end = 8192, 8191 + len(data)
    text |= {"$BEGINDATA": start, "$ENDDATA": end, **dict(keywords)}
    fields = [
        str(x).replace(delimiter, 2 * delimiter)
        for pair in text.items()
        if pair[1] is not None
        for x in pair
    ]
    segment = delimiter.join(["", *fields, ""]).encode()
    offsets = [58, 57 + len(segment), *([start, end] if header and end < 1e8 else [0, 0]), 0, 0]
    head = f"FCS{version}    " + "".join(f"{offset:8}" for offset in offsets)
    return (head.encode() + segment).ljust(start) + data


SPILL = np.array([[1, 0.2, 0.03], [0.05, 1, 0.15], [0, 0.04, 1]])
NAMES = {"FSC-A": "", "SSC-A": "", "FITC-A": "CD3", "PE-A": "CD4", "APC-A": "CD8"}


def tube(path, n, seed, extra=0):
    """Write one well of a plate. Returns the true shares of their parents, which vary by well."""
    r = np.random.default_rng(seed)
    lymph = r.random(n) < r.uniform(0.3, 0.85)
    t_cell = lymph & (r.random(n) < r.uniform(0.35, 0.9))
    helper = t_cell & (r.random(n) < r.uniform(0.3, 0.85))
    scatter = np.where(
        lymph[:, None], r.normal([6e4, 3e4], 7e3, (n, 2)), r.normal([14e4, 13e4], 2e4, (n, 2))
    )
    stained = np.column_stack([t_cell, helper, t_cell & ~helper]) * r.lognormal(9, 0.35, (n, 3))
    events = np.empty((n, 5 + extra), np.float32)
    events[:, :2], events[:, 2:5] = scatter, (stained + r.normal(60, 90, (n, 3))) @ SPILL
    for k in range(extra):
        events[:, 5 + k] = 500 * r.standard_normal(n, np.float32)
    keywords = {"$SPILLOVER": ",".join(map(str, [3, *list(NAMES)[2:], *SPILL.ravel()]))}
    for k, (name, marker) in enumerate(NAMES.items(), 1):
        keywords |= {f"$P{k}N": name, f"$P{k}S": marker or None}
    Path(path).write_bytes(fcs_bytes(events, keywords))
    helpers = helper.sum() / t_cell.sum()
    return {
        "lymphocytes": lymph.mean(),
        "CD3+": t_cell.sum() / lymph.sum(),
        "CD4+": helpers,
        "CD8+": 1 - helpers,
    }


#: Pooled over many wells, the first name in each step is that of the larger population.
STEPS = [
    "-c FSC-A -c SSC-A --names lymphocytes",
    "-c cd3 --parent gates.xml:lymphocytes --names CD3+,CD3-",
    "-c CD4 -c CD8 --parent gates.xml:CD3+ --names CD4+,CD8+",
]


PANEL = ["CD3", "CD4", "CD8", "CD19", "CD56", "CD14", "CD16", "CD69"]
#: For each kind of event: its share, its forward and side scatter, and its bright markers.
KINDS = {
    "helper": (0.27, 7e4, 3e4, ["CD3", "CD4"]),
    "killer": (0.15, 7e4, 3e4, ["CD3", "CD8"]),
    "B": (0.1, 7e4, 3e4, ["CD19"]),
    "NK": (0.06, 7e4, 3e4, ["CD56"]),
    "monocyte": (0.1, 11e4, 9e4, ["CD14"]),
    "granulocyte": (0.22, 12e4, 30e4, ["CD16"]),  # Most are off the scale of side scatter.
    "debris": (0.1, 1.5e4, 1e4, []),
}


def well(path, n, seed, activated=0.0, clog=None, doublets=0.05):
    """Write a raw well of 8 colours, which ran for 60 s. Returns each event's kind.

    CD69 rises, with no dip, in the `activated` share of T cells. During the `clog`, (start, end) in
    seconds, every signal is halved.
    """
    r = np.random.default_rng(seed)
    shares, forward, side, bright = zip(*KINDS.values(), strict=True)
    shares = np.array(shares) * r.lognormal(0, 0.1, len(KINDS))
    kinds = r.choice(len(KINDS), n, p=shares / shares.sum())
    names = np.array(list(KINDS), object)[kinds]
    spread = np.where(names == "debris", 0.4, 0.11)[:, None]
    scatter = np.column_stack([forward, side])[kinds] * np.exp(spread * r.normal(size=(n, 2)))
    is_bright = np.array([[marker in each for marker in PANEL] for each in bright])[kinds]
    stains = is_bright * r.lognormal(9, 0.35, is_bright.shape)
    stains[:, -1] = is_bright[:, 0] * (r.random(n) < activated) * r.lognormal(6, 1.2, n)
    signals = np.column_stack([scatter[:, 0] * r.normal(0.8, 0.02, n), scatter, stains])

    cells = np.flatnonzero(names != "debris")
    first, second = r.choice(cells, (2, int(doublets * n)), replace=False)
    signals[first, 0] = np.maximum(signals[first, 0], signals[second, 0])  # the pulse's height
    signals[first, 1:] += signals[second, 1:]
    names[first] = "doublet"
    seconds = np.sort(r.uniform(0, 60, n))
    if clog:
        in_clog = (seconds > clog[0]) & (seconds < clog[1])
        signals[in_clog] /= 2
        names[in_clog] = "clog"

    spill = np.eye(8) + 0.1 * np.eye(8, k=1) + 0.03 * np.eye(8, k=-1)
    signals[:, 3:] = (signals[:, 3:] + r.normal(40, 80, (n, 8))) @ spill
    detectors = [f"FL{k}-A" for k in range(1, 9)]
    keywords = {
        "$SPILLOVER": ",".join(map(str, [8, *detectors, *spill.ravel()])),
        "$TIMESTEP": 0.01,
    }
    for k, name in enumerate(["Time", "FSC-H", "FSC-A", "SSC-A", *detectors], 1):
        keywords[f"$P{k}N"] = name
    for k, marker in enumerate(PANEL, 5):
        keywords[f"$P{k}S"] = marker
    events = np.column_stack([100 * seconds, np.minimum(signals, 2**18 - 1)])
    Path(path).write_bytes(fcs_bytes(events, keywords))
    return names


def assay(folder):
    """Write the manual's worked example."""
    Path(folder).mkdir()
    for k in range(1, 7):
        well(f"{folder}/A{k}.fcs", 20_000, k, activated=k / 10, clog=(20, 26) if k == 3 else None)
    well(f"{folder}/fmo.fcs", 20_000, 0)


if __name__ == "__main__":
    assay(sys.argv[1])
