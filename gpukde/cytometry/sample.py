"""A tube's events, and the stages from the numbers that were stored to those that are shown."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gpukde.cytometry import scales
from gpukde.cytometry.scales import Scale
from gpukde.cytometry.spillover import Spillover
from gpukde.engine.settings import check_choice
from gpukde.engine.thinning import spread_indices

STAGES = ("raw", "scaled", "compensated", "display")
#: "file" stands for each file's own matrix, if it has one.
Compensation = Spillover | Literal["file"] | None
Transforms = Mapping[str, Scale | str] | Scale | str | None
#: Events at a time, so that compensation's columns stay in the cache.
_CHUNK = 1 << 15


class Channel(NamedTuple):
    name: str
    marker: str = ""
    kind: str = "linear"  # the name of its default scale, or "time"
    limits: tuple[float, float] = (-math.inf, math.inf)  # raw values at or beyond these are piled
    span: float = math.inf  # $PnR
    decades: float = 0.0
    start: float = 1.0
    gain: float = 1.0
    is_whole: bool = False

    def scaled(self, raw: np.ndarray) -> np.ndarray:
        if self.decades:
            return self.start * 10 ** (raw * (self.decades / self.span))
        return raw if self.gain == 1 else raw / self.gain


class Dimension(NamedTuple):
    """A channel as a gate sees it.

    Attributes
    ----------
    channel : str
        The detector's name.
    compensation : Spillover, "file" or None
    scale : Linear, Log, Logicle or Arcsinh
    """

    channel: str
    compensation: Compensation
    scale: Scale


@dataclass(eq=False)
class Sample:
    """The events of one file. `read_fcs` makes one.

    Attributes
    ----------
    name : str
    n : int
        The number of events.
    channels, markers : tuple of str
        Each detector's name, and what it was stained for, or "".
    keywords : dict of str to str
        The text segment, with keys in upper case.
    notes : tuple of str
        Anything to know about the file.
    """

    name: str
    n: int
    _channels: Sequence[Channel] = field(repr=False)
    _column: Callable[[int, np.ndarray | slice], np.ndarray] = field(repr=False)
    keywords: dict[str, str] = field(default_factory=dict, repr=False)
    compensation: Compensation = None
    transforms: Transforms = None
    allow_missing: bool = False
    notes: tuple[str, ...] = ()

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self._channels)

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(channel.marker for channel in self._channels)

    def values(
        self, channels: str | Sequence[str] | None = None, stage: str = "display"
    ) -> np.ndarray:
        """The events, shape (n, len(channels)), in float64.

        Parameters
        ----------
        channels : str or sequence of str, optional
            Detectors or markers, in any letter case. The default is all of them but Time.
        stage : {"raw", "scaled", "compensated", "display"}
            As stored; after $PnE and $PnG; after compensation; or on each channel's scale.
        """
        check_choice("stage", stage, STAGES)
        names = self.detectors(channels)
        if stage == "display":
            return self.displayed(self.dimensions(names))
        if stage == "raw":
            return np.column_stack([self._column(self.index(name), slice(None)) for name in names])
        return self.compensated(
            names, [self.compensation if stage == "compensated" else None] * len(names)
        )

    def index(self, name: str) -> int:
        """The position of the channel with this detector or marker."""
        for labels in self.channels, self.markers:
            for same in str, str.casefold:
                found = [
                    k
                    for k, label in enumerate(labels)
                    if label and same(label) == same(name.strip())
                ]
                if len(found) == 1:
                    return found[0]
                if found:
                    listed = ", ".join(self.label(k) for k in found)
                    raise ValueError(
                        f"{self.name} has more than one column named {name!r}: {listed}"
                    )
        listed = ", ".join(self.label(k) for k in range(len(self._channels)))
        raise ValueError(f"{self.name} has no column named {name!r}; it has {listed}")

    def label(self, k: int) -> str:
        name, marker = self._channels[k][:2]
        return f"{marker} ({name})" if marker and marker != name else name

    def detectors(self, channels: str | Sequence[str] | None) -> list[str]:
        """The detectors for names that a user gave."""
        if channels is None:
            return [
                channel.name for channel in self._channels if channel.kind not in ("time", "text")
            ]
        names = [
            self.channels[self.index(name)]
            for name in ([channels] if isinstance(channels, str) else channels)
        ]
        if len(set(names)) < len(names) or not names:
            raise ValueError(f"the channels are {names}; give at least one, and each only once")
        return names

    def dimensions(
        self, detectors: Sequence[str], pooled: np.ndarray | None = None
    ) -> list[Dimension]:
        """Each channel's scale, fitted to these compensated values or else to the file's own."""
        if pooled is None:
            pooled = self.compensated(
                detectors, [self.compensation] * len(detectors), spread_indices(self.n, 1 << 20)
            )
        given = self.transforms if isinstance(self.transforms, Mapping) else {"": self.transforms}
        asked = {name and self.channels[self.index(name)]: scale for name, scale in given.items()}
        result = []
        for name, values in zip(detectors, pooled.T, strict=True):
            channel, values = self._channels[self.index(name)], values[np.isfinite(values)]
            compensation = self.compensation if self._weights(name, self.compensation) else None
            if isinstance(compensation, Spillover):  # Gating-ML knows detectors, not markers.
                compensation = replace(
                    compensation, channels=tuple(self.detectors(compensation.channels))
                )
            # Compensation makes negative values, which a log scale cannot show.
            default = "logicle" if channel.kind == "log" and compensation else channel.kind
            scale = (
                asked.get(name)
                or asked.get("")
                or ("linear" if default in ("time", "text") else default)
            )
            if isinstance(scale, str):
                top = (
                    channel.scaled(np.array(channel.span))
                    if channel.span < math.inf
                    else np.abs(values).max(initial=0)
                )
                scale = scales.named(scale, float(top) or 1.0, channel.decades, values)
            result.append(Dimension(name, compensation, scale))
        return result

    def displayed(
        self, dimensions: Sequence[Dimension], events: np.ndarray | None = None
    ) -> np.ndarray:
        """These events, by default all, on these scales: (events, len(dimensions))."""
        names, compensations, _ = zip(*dimensions, strict=True)
        return on_scales(self.compensated(names, compensations, events), dimensions)

    def compensated(
        self,
        detectors: Sequence[str],
        compensations: Sequence[Compensation],
        events: np.ndarray | None = None,
        dequantise: bool = False,
    ) -> np.ndarray:
        """(events, len(detectors)). To `dequantise`, raw values are spread over their step."""
        mixes = [
            self._weights(*each) or {self.index(each[0]): 1.0}
            for each in zip(detectors, compensations, strict=True)
        ]
        needed, random = sorted({k for mix in mixes for k in mix}), np.random.default_rng(0)
        steps = {k: self._step(k) if dequantise else 0 for k in needed}
        result = np.empty((self.n if events is None else len(events), len(mixes)))
        for start in range(0, len(result), _CHUNK):
            part = slice(start, start + _CHUNK)
            columns = np.zeros(result[part].shape[::-1])
            for k in needed:
                raw = self._column(k, part if events is None else events[part])
                if not (self.allow_missing or np.isfinite(raw).all()):
                    row = start + int(np.isfinite(raw).argmin())
                    raise ValueError(
                        f"{self.name}, data row {1 + (row if events is None else events[row])}, "
                        "column "
                        f"{self.channels[k]!r}: the value is missing or infinite; correct it, or "
                        "add --drop-missing"
                    )
                if steps[k]:
                    raw = raw + steps[k] * random.uniform(-0.5, 0.5, len(raw))
                scaled = self._channels[k].scaled(raw)
                for column, mix in zip(columns, mixes, strict=True):
                    if k in mix:
                        column += mix[k] * scaled
            result[part] = columns.T
        return result

    def at_limit(
        self, channels: str | Sequence[str] | None = None, events: np.ndarray | None = None
    ) -> np.ndarray:
        """Which events have a raw value at the end of the range, in any of these channels."""
        result = np.zeros(self.n if events is None else len(events), bool)
        for k in map(self.index, self.detectors(channels)):
            raw, (low, high) = (
                self._column(k, slice(None) if events is None else events),
                self._channels[k].limits,
            )
            result |= (raw <= low) | (raw >= high)
        return result

    def describe(self, dimension: Dimension) -> str:
        """What is done to a channel, in words."""
        channel = self._channels[k := self.index(dimension.channel)]
        steps = [f"$PnE {channel.decades:g} decades"] * bool(channel.decades)
        steps += [f"$PnG {channel.gain:g}"] * (channel.gain != 1 and channel.kind != "time")
        if self.keywords:
            matrix = "the file's matrix" if dimension.compensation == "file" else "the given matrix"
            steps.append(
                f"compensated by {matrix}" if dimension.compensation else "not compensated"
            )
        return f"{self.label(k)}: {'; '.join([*steps, str(dimension.scale)])}"

    @cached_property
    def spillover(self) -> Spillover | None:
        """The file's own matrix."""
        for key in "$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER":
            if text := self.keywords.get(key, "").strip():
                count, *fields = text.split(",")
                if not count.strip().isdecimal():
                    raise ValueError(
                        f"{self.name}: {key} does not start with the number of channels"
                    )
                if k := int(count):
                    names = [self._numbered(name.strip()) for name in fields[:k]]
                    return Spillover.of(names, fields[k:], f"{self.name}: {key}")
        return None

    def _numbered(self, name: str) -> str:
        """Some instruments list a matrix's channels by number."""
        by_number = (
            name.isdecimal() and name not in self.channels and 0 < int(name) <= len(self.channels)
        )
        return self.channels[int(name) - 1] if by_number else name

    def _weights(self, detector: str, compensation: Compensation) -> dict[int, float]:
        """What each channel adds to the compensated one; nothing if the matrix leaves it alone."""
        matrix = self.spillover if compensation == "file" else compensation
        if not isinstance(matrix, Spillover):
            return {}
        sources, k = [self.index(name) for name in matrix.channels], self.index(detector)
        weights = matrix.inverse[:, sources.index(k)].tolist() if k in sources else []
        mix = {source: weight for source, weight in zip(sources, weights, strict=False) if weight}
        return {} if mix == {k: 1} else mix

    def _step(self, k: int) -> float:
        """The spacing of a channel's raw values, which floats too may have; 0 for none."""
        values, copies = np.unique(
            self._column(k, spread_indices(self.n, 1 << 14)), return_counts=True
        )
        tied = (copies[1:] > 1) & (copies[:-1] > 1)
        if self.keywords and tied.sum() >= 8:
            return float(np.quantile(np.diff(values)[tied], 0.25))
        return float(self._channels[k].is_whole)


def on_scales(values: np.ndarray, dimensions: Sequence[Dimension]) -> np.ndarray:
    """Compensated values, (events, d), on their dimensions' scales."""
    result = np.empty_like(values)
    for start in range(0, len(values), 8 * _CHUNK):
        part = slice(start, start + 8 * _CHUNK)
        for k, dimension in enumerate(dimensions):
            result[part, k] = dimension.scale(values[part, k])
    return result
