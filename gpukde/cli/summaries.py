"""What the commands say: a JSON object, and lines for people."""

from typing import Any

import numpy as np

import gpukde
from gpukde import backends
from gpukde.cytometry import Count, FileComparison, Gating

Report = tuple[dict[str, Any], list[str]]


def _fields(chosen: gpukde.Bandwidth) -> dict[str, Any]:
    return {"H": chosen.H.tolist(), "h": chosen.h.tolist(), "notes": list(chosen.notes)}


def of_choice(chosen: gpukde.Bandwidth, steps: list[gpukde.Step]) -> dict[str, Any]:
    backend = min((step.backend for step in steps), key=backends.NAMES.index, default="numpy")
    return {"method": chosen.method, "backend": backend, **_fields(chosen)}


def of_bandwidth(
    n: int, names: list[str], chosen: gpukde.Bandwidth, steps: list[gpukde.Step]
) -> Report:
    summary = {"n": n, "columns": names, **of_choice(chosen, steps)}
    width = max(map(len, names))
    lines = [
        f"{n:,} rows, bandwidth {chosen.method}, backend {summary['backend']}",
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


def of_gating(result: Gating, centers: list[list[float]] | None) -> Report:
    """With no `centers`, each population's medians stand for its centre."""
    channels = list(dict.fromkeys(name for count in result.counts[0] for name in count.medians))
    pooled = [_pooled(counts) for counts in zip(*result.counts, strict=True)]

    def listed(counts: list[Count]) -> list[dict[str, Any]]:
        return [
            {
                "name": count.population,
                "parent": count.parent,
                "center": centers[k] if centers else list(map(_finite, count.medians.values())),
                "share": _finite(count.share),
                "count": count.events,
                "at_limit": count.at_limit,
                "medians": {name: _finite(value) for name, value in count.medians.items()},
            }
            for k, count in enumerate(counts)
        ]

    files = [
        {"file": each[0].file, "n": each[0].parent_events, "populations": listed(each)}
        for each in result.counts
    ]
    summary = {
        "n": pooled[0].parent_events,
        "columns": channels,
        "populations": listed(pooled),
        "files": files,
        "errors": [{"file": file, "error": message} for file, message in result.errors],
    }
    nested = len({count.parent for count in pooled}) > 1
    rows = [
        [
            *[count.population, count.parent or ""][: 1 + nested],
            f"{count.events:,}",
            f"{count.share:.2%}",
            f"{count.at_limit:,}",
            *(f"{count.medians[name]:.6g}" if name in count.medians else "" for name in channels),
        ]
        for count in pooled
    ]
    heads = [
        "population",
        *["parent"] * nested,
        "events",
        "of parent",
        "at limit",
        *(f"median {c}" for c in channels),
    ]
    within = f" within {pooled[0].parent}" if pooled[0].parent else ""
    several = f" in {len(files)} files; medians are those of the typical file" * (len(files) > 1)
    return summary, [f"{summary['n']:,} events{within}{several}", *_aligned([heads, *rows])]


def of_comparison(result: FileComparison) -> Report:
    summary: dict[str, Any] = {
        "n": sum(result.events),
        "columns": [effect.channel for effect in result.effects],
        "files": [
            {"file": file, "n": n, "tested": tested, "at_limit": at_limit}
            for file, n, tested, at_limit in zip(
                result.files, result.events, result.tested, result.at_limit, strict=True
            )
        ],
        "statistic": result.test.statistic,
        "p_value": result.test.p_value,
        "effects": [effect._asdict() for effect in result.effects],
    }
    lines = [
        f"{which}: {each['file']}, {each['n']:,} events ({each['tested']:,} tested, "
        f"{each['at_limit']:,} at a limit)"
        for which, each in zip(("first", "second"), summary["files"], strict=True)
    ]
    heads = [
        "channel",
        "median 1",
        "median 2",
        "largest cdf gap",
        "99.9% of first",
        "above 1",
        "above 2",
    ]
    rows = [
        [
            label,
            *(f"{x:.6g}" for x in e.medians),
            f"{e.distance:.1%}",
            f"{e.threshold:.6g}",
            *(f"{x:.2%}" for x in e.above),
        ]
        for label, e in zip(result.pool.labels, result.effects, strict=True)
    ]
    return summary, [
        *lines,
        f"p = {result.test.p_value:.3g}, from 999 permutations. This compares two tubes, not two "
        "conditions:",
        "with many events any two tubes differ, so go by the size of the effects.",
        *_aligned([heads, *rows]),
    ]


def _pooled(counts: tuple[Count, ...]) -> Count:
    """One population over all the files, with the median of their medians."""
    events, parent_events, at_limit = map(sum, zip(*(count[3:6] for count in counts), strict=True))
    filled = [count for count in counts if count.events] or counts
    medians = {
        name: float(np.median([count.medians[name] for count in filled]))
        for name in counts[0].medians
    }
    return Count("", *counts[0][1:3], events, parent_events, at_limit, medians)


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None  # JSON has no NaN.


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        f"  {name:{first}}"
        + "".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        for name, *cells in rows
    ]
