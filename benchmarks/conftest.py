"""Every benchmark adds a row to one table, in which the first row of a group is the base."""

from collections import defaultdict
from typing import NamedTuple

import pytest


class Row(NamedTuple):
    name: str
    seconds: float
    remark: str
    target: str | None  # such as ">= 20", for this row's time over the base's, or "< 1 s"


_groups = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--fcs", help="a file with the markers CD20 and CD10, for bench_cytometry.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A library that this machine lacks costs only the rows that need it."""
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if not error.name or error.name.split(".")[0] in ("gpukde", "benchmarks", "tests"):
            raise
        pytest.skip(f"{error.name} is not installed")


@pytest.fixture
def noted():
    """noted(group, name, seconds, remark, target): a row whose time was taken some other way."""
    return lambda group, *row: _groups[group].append(Row(*row))


@pytest.fixture
def timed(benchmark):
    """timed(group, name, call): the best of several warm rounds, or one cold one.

    `error` is given the result and returns a number or a remark. `scale` multiplies the time
    of a call that does a known part of the job.
    """

    def run(group, name, call, *, error=None, target=None, rounds=5, scale=1):
        benchmark.group = group
        result = benchmark.pedantic(call, rounds=rounds, warmup_rounds=int(rounds > 1))
        remark = error(result) if error else ""
        remark = remark if isinstance(remark, str) else f"error {remark:.1e}"
        benchmark.extra_info.update(name=name, remark=remark, scale=scale)
        _groups[group].append(Row(name, benchmark.stats["min"] * scale, remark, target))
        return result

    return run


def _verdict(row, ratio):
    if row.target is None:
        return ""
    relation, limit, *unit = row.target.split()
    value = row.seconds if unit else ratio
    met = value >= float(limit) if relation == ">=" else value <= float(limit)
    return f"target {row.target}: {'met' if met else 'MISSED'}"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    for group, rows in _groups.items():
        terminalreporter.write_line(f"\n{group}")
        for row in rows:
            ratio = row.seconds / rows[0].seconds
            terminalreporter.write_line(
                f"  {row.name:26}{row.seconds:10.4g} s {ratio:10.4g}x  {row.remark:22}"
                f"{_verdict(row, ratio)}".rstrip()
            )
