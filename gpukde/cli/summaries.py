"""What the commands say of bandwidths: a JSON object, and lines for people."""

from typing import Any

import numpy as np

import gpukde
from gpukde import backends

Report = tuple[dict[str, Any], list[str]]


def _fields(chosen: gpukde.Bandwidth) -> dict[str, Any]:
    return {"H": chosen.H.tolist(), "h": chosen.h.tolist(), "notes": list(chosen.notes)}


def of_bandwidth(
    n: int, names: list[str], chosen: gpukde.Bandwidth, steps: list[gpukde.Step]
) -> Report:
    backend = min((step.backend for step in steps), key=backends.NAMES.index, default="numpy")
    summary = {
        "n": n,
        "columns": names,
        "method": chosen.method,
        "backend": backend,
        **_fields(chosen),
    }
    width = max(map(len, names))
    lines = [
        f"{n:,} rows, bandwidth {chosen.method}, backend {backend}",
        f"  {'':{width}} {'h':>11}   H",
    ]
    for name, h, row in zip(names, chosen.h, chosen.H, strict=True):
        entries = " ".join(f"{entry:<11.5g}" for entry in row)
        lines.append(f"  {name:{width}} {h:11.5g}   {entries}".rstrip())
    return summary, lines + [f"note: {note}" for note in chosen.notes]


def of_selectors(summary: dict[str, Any], answers: dict[str, gpukde.Bandwidth | str]) -> Report:
    """A table of each method's bandwidth, or of the reason why it has none."""
    names = summary["columns"]
    heads = [f"h {name}" for name in names] + ["correlation"] * (len(names) == 2)
    width = max(11, *map(len, heads))
    lines = [
        f"{summary['n']:,} rows",
        f"  {'method':12} " + " ".join(f"{h:>{width}}" for h in heads),
    ]
    table: dict[str, Any] = {}
    for method, answer in answers.items():
        if isinstance(answer, str):
            table[method] = {"error": answer}
            lines.append(f"  {method:12}   ({answer})")
            continue
        table[method] = _fields(answer)
        numbers = np.append(answer.h, answer.H[0, -1] / answer.h.prod())[: len(heads)]
        cells = " ".join(f"{number:{width}.5g}" for number in numbers)
        lines.append(f"  {method:12} {cells}  {' '.join(answer.notes)}".rstrip())
    return {**summary, "selectors": table}, lines
