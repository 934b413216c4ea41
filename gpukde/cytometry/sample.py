"""A tube's events, and the stages from the numbers that were stored to those that are shown."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpukde.cytometry import scales, spillover
from gpukde.cytometry.channels import Channel, Kind, uncompensated_name
from gpukde.cytometry.dimensions import Compensation, Dimension, on_scales
from gpukde.cytometry.saturation import Limits
from gpukde.cytometry.scales import Scale
from gpukde.cytometry.spillover import Spillover
from gpukde.data.thinning import spread_indices
from gpukde.runtime.settings import check_choice

STAGES = ("raw", "scaled", "compensated", "display")
Transforms = Mapping[str, Scale | str] | Scale | str | None

#: Events are compensated so many at a time, so that all their channels stay in the cache.
_COMPENSATION_CHUNK = 1 << 15
#: More events than this would not change a scale's parameters, which are rounded.
_EVENTS_TO_FIT_SCALES = 1 << 20
#: So many events are searched for ties, to find the step that a channel was rounded to.
_EVENTS_TO_FIND_STEP = 1 << 14
#: Compensation may carry values a little past $PnR. So many times past it, $PnR is wrong.
_MOST_OVERSHOOT = 2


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
    datasets : int
        How many data sets the file has.
    """

    name: str
    n: int
    _channels: Sequence[Channel] = field(repr=False)
    # From a channel's position and some events to their raw values.
    _column: Callable[[int, np.ndarray | slice], np.ndarray] = field(repr=False)
    keywords: dict[str, str] = field(default_factory=dict, repr=False)
    compensation: Compensation = None
    transforms: Transforms = None
    allow_missing: bool = False
    notes: tuple[str, ...] = ()
    datasets: int = 1
    # By a channel's position. Each takes a pass over the events, so it is found only when needed.
    _limits: dict[int, Limits] = field(default_factory=dict, repr=False)

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self._channels)

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(channel.marker for channel in self._channels)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(channel.kind for channel in self._channels)

    @property
    def is_fcs(self) -> bool:
        """False for the tables and arrays that the command line reads as samples."""
        return bool(self.keywords)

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
            return np.column_stack([self.raw(name) for name in names])
        compensation = self.compensation if stage == "compensated" else None
        return self.compensated(names, [compensation] * len(names))

    def raw(self, channel: str, events: np.ndarray | slice = slice(None)) -> np.ndarray:
        """One channel's values as stored, for these events."""
        return self._column(self.index(channel), events)

    def index(self, name: str) -> int:
        """The position of the channel with this detector or marker.

        Detectors go before markers, and an exact match before one in another letter case.
        """
        for labels in self.channels, self.markers:
            for spelling in str, str.casefold, _as_flowjo_spells:
                wanted = spelling(name.strip())
                found = [k for k, label in enumerate(labels) if label and spelling(label) == wanted]
                if len(found) == 1:
                    return found[0]
                if found:
                    listed = ", ".join(map(self.label, found))
                    raise ValueError(
                        f"{self.name} has more than one column named {name!r}: {listed}"
                    )
        listed = ", ".join(map(self.label, range(len(self._channels))))
        raise ValueError(f"{self.name} has no column named {name!r}; it has {listed}")

    def label(self, k: int) -> str:
        """Channel k's name for people, such as "CD4 (PE-A)"."""
        channel = self._channels[k]
        if channel.marker and channel.marker != channel.name:
            return f"{channel.marker} ({channel.name})"
        return channel.name

    def axis_label(self, dimension: Dimension) -> str:
        """The same for a dimension, which may be a ratio."""
        return " / ".join(self.label(self.index(name)) for name in dimension.detectors)

    def detectors(self, channels: str | Sequence[str] | None) -> list[str]:
        """The detectors for names that a user gave, or for None those that are used by default."""
        if channels is None:
            return [channel.name for channel in self._channels if channel.is_measurement]
        if isinstance(channels, str):
            channels = [channels]
        names = [self._channel(name).name for name in channels]
        if len(set(names)) < len(names) or not names:
            raise ValueError(f"the channels are {names}; give at least one, and each only once")
        return names

    def require_some(self, detectors: Sequence[str]) -> None:
        """Raise if the default choice of channels has left none."""
        if not detectors:
            raise ValueError(f"{self.name} has no column of numbers among {list(self.channels)}")

    def dimensions(
        self, detectors: Sequence[str], pooled: np.ndarray | None = None
    ) -> list[Dimension]:
        """Each channel with its compensation and its scale.

        The scales are fitted to `pooled`, compensated values of shape (events, len(detectors)),
        or by default to the file's own.
        """
        if pooled is None:
            some = spread_indices(self.n, _EVENTS_TO_FIT_SCALES)
            pooled = self.compensated(detectors, [self.compensation] * len(detectors), some)
        dimensions = []
        for name, values in zip(detectors, pooled.T, strict=True):
            compensation = self.compensation_of(name)
            scale = self._scale_of(name, compensation is not None, values[np.isfinite(values)])
            dimensions.append(Dimension(name, compensation, scale))
        return dimensions

    def displayed(
        self, dimensions: Sequence[Dimension], events: np.ndarray | None = None
    ) -> np.ndarray:
        """These events, by default all, on these scales: (events, len(dimensions))."""
        return on_scales(self.values_for(dimensions, events), dimensions)

    def values_for(
        self,
        dimensions: Sequence[Dimension],
        events: np.ndarray | None = None,
        dequantise: bool = False,
    ) -> np.ndarray:
        """As `compensated`, for the dimensions' channels and with their compensation."""
        detectors = [dimension.channel for dimension in dimensions]
        compensations = [dimension.compensation for dimension in dimensions]
        values = self.compensated(detectors, compensations, events, dequantise)
        for k, dimension in enumerate(dimensions):
            if ratio := dimension.ratio:
                y = self.compensated([ratio.denominator], [compensations[k]], events, dequantise)
                with np.errstate(divide="ignore", invalid="ignore"):
                    values[:, k] = ratio.A * (values[:, k] - ratio.B) / (y[:, 0] - ratio.C)
        return values

    def resolve(self, dimension: Dimension) -> Dimension:
        """A saved gate's dimension, in the names that this file has.

        FlowJo's gates call a compensated channel Comp-FL1. So do the files that it exports.
        """
        detector = uncompensated_name(dimension.channel)
        if detector and not self._has(dimension.channel):
            matrix = self._matrix(self.compensation)
            if not matrix or self.index(detector) not in map(self.index, matrix.channels):
                raise ValueError(
                    f"{self.name} has no matrix that gives {dimension.channel}; give FlowJo's "
                    "with --compensation, or use the workspace"
                )
            return dimension._replace(channel=detector, compensation=self.compensation)
        if dimension.compensation and not self._has(dimension.channel):
            for name in self.channels:
                if uncompensated_name(name) == dimension.channel:
                    return dimension._replace(channel=name, compensation=None)
        return dimension

    def compensation_of(self, detector: str) -> Compensation:
        """The sample's compensation as a gate records it; None if it leaves this channel alone."""
        matrix = self.compensation
        if not self._mix(detector, matrix):
            return None
        if isinstance(matrix, Spillover):  # Gating-ML knows detectors, and not markers.
            return replace(matrix, channels=tuple(self.detectors(matrix.channels)))
        return matrix

    def compensated_as(self, ancestors: Sequence[Dimension], channels: Sequence[str]) -> "Sample":
        """The sample for a step on `channels`, under gates with these dimensions, nearest first.

        It takes their compensation in place of the file's own. Any other is refused.
        """
        for dimension in map(self.resolve, ancestors):
            theirs = dimension.compensation
            if not any(self._mix(dimension.channel, each) for each in (theirs, self.compensation)):
                continue  # Such as scatter, which says nothing of the compensation.
            if all(
                self._mix(name, theirs) == self._mix(name, self.compensation) for name in channels
            ):
                break
            if self.compensation == "file":
                return replace(self, compensation=theirs)
            raise ValueError(
                f"the parent gate has another compensation of {dimension.channel}; leave the "
                "compensation out, and the parent's is used"
            )
        return self

    def compensated(
        self,
        detectors: Sequence[str],
        compensations: Sequence[Compensation],
        events: np.ndarray | None = None,
        dequantise: bool = False,
    ) -> np.ndarray:
        """These events, by default all, in the original units: (events, len(detectors)).

        Each detector has its own compensation. With `dequantise`, each raw value is first moved
        at random within the interval that it was rounded from, which removes ties.
        """
        mixes = [
            self._mix(detector, compensation) or {self.index(detector): 1.0}
            for detector, compensation in zip(detectors, compensations, strict=True)
        ]
        sources = sorted({k for mix in mixes for k in mix})
        steps = {k: self._rounding_step(k) if dequantise else 0 for k in sources}
        random = np.random.default_rng(0)
        result = np.empty((self.n if events is None else len(events), len(mixes)))
        for start in range(0, len(result), _COMPENSATION_CHUNK):
            chunk = slice(start, start + _COMPENSATION_CHUNK)
            columns = np.zeros((len(mixes), len(result[chunk])))
            for k in sources:
                raw = self._checked_column(k, chunk if events is None else events[chunk])
                if steps[k]:
                    raw = raw + steps[k] * random.uniform(-0.5, 0.5, len(raw))
                scaled = self._channels[k].scaled(raw)
                for column, mix in zip(columns, mixes, strict=True):
                    if k in mix:
                        column += mix[k] * scaled
            result[chunk] = columns.T
        return result

    def at_limit(
        self, channels: str | Sequence[str] | None = None, events: np.ndarray | None = None
    ) -> np.ndarray:
        """Which events have a raw value at the end of the range, in any of these channels."""
        result = np.zeros(self.n if events is None else len(events), bool)
        for k in map(self.index, self.detectors(channels)):
            channel = self._channels[k]
            if not channel.can_saturate:
                continue
            if k not in self._limits:
                self._limits[k] = Limits.of(channel, self._column(k, slice(None)))
            raw = self._column(k, slice(None) if events is None else events)
            result |= self._limits[k].are_reached(raw)
        return result

    def describe(self, dimension: Dimension) -> str:
        """What is done to a channel, in words."""
        k = self.index(dimension.channel)
        channel = self._channels[k]
        steps = []
        if channel.decades:
            steps.append(f"$PnE {channel.decades:g} decades")
        if channel.gain != 1 and channel.kind != "time":
            steps.append(f"$PnG {channel.gain:g}")
        if dimension.compensation:
            whose = "file's" if dimension.compensation == "file" else "given"
            steps.append(f"compensated by the {whose} matrix")
            if dimension.compensation == "file" and (absent := self._absent_from_matrix()):
                steps[-1] += f", less {', '.join(absent)}, which the file lacks uncompensated"
        elif uncompensated_name(channel.name):
            steps.append("compensated already")
        elif self.is_fcs:
            steps.append("not compensated")
        steps.append(str(dimension.scale))
        return f"{self.label(k)}: {'; '.join(steps)}"

    @cached_property
    def spillover(self) -> Spillover | None:
        """The file's own matrix, among those of its channels that are not compensated already."""
        stated = self._stated_spillover
        absent = self._absent_from_matrix()
        return stated and stated.among([name for name in stated.channels if name not in absent])

    @cached_property
    def _stated_spillover(self) -> Spillover | None:
        return spillover.from_keywords(self.keywords, self._channels, self.name)

    def _absent_from_matrix(self) -> list[str]:
        """The channels of the file's matrix that an export has dropped or compensated."""
        names = self._stated_spillover.channels if self._stated_spillover else ()
        absent = [name for name in names if not self._has(name) or self._is_compensated(name)]
        if names and len(absent) == len(names) and not any(map(uncompensated_name, self.channels)):
            raise ValueError(
                f"{self.name} has none of the channels of its own matrix, {list(names)}; give "
                "another matrix, or no compensation"
            )
        return absent

    def _has(self, name: str) -> bool:
        with suppress(ValueError):
            return self.index(name) >= 0
        return False

    def _is_compensated(self, name: str) -> bool:
        return uncompensated_name(self._channel(name).name) is not None

    def _matrix(self, compensation: Compensation) -> Spillover | None:
        return self.spillover if compensation == "file" else compensation

    def _channel(self, name: str) -> Channel:
        return self._channels[self.index(name)]

    def _checked_column(self, k: int, events: np.ndarray | slice) -> np.ndarray:
        raw = self._column(k, events)
        if self.allow_missing or np.isfinite(raw).all():
            return raw
        event = np.arange(self.n)[events][np.isfinite(raw).argmin()]
        raise ValueError(
            f"{self.name}, data row {event + 1}, column {self.channels[k]!r}: the value is "
            "missing or infinite; correct it, or add --drop-missing"
        )

    def _scale_of(self, detector: str, is_compensated: bool, values: np.ndarray) -> Scale:
        """The scale asked for this channel, or else for all channels, or else its default."""
        given = self.transforms if isinstance(self.transforms, Mapping) else {"": self.transforms}
        by_detector = {self._channel(name).name: scale for name, scale in given.items() if name}
        channel = self._channel(detector)
        scale = by_detector.get(detector) or given.get("") or channel.default_scale(is_compensated)
        if not isinstance(scale, str):
            return scale
        top = float(channel.scaled(np.array(channel.span)))
        largest = float(np.abs(values).max(initial=0))
        if top == math.inf or (not channel.is_integer and largest > _MOST_OVERSHOOT * top):
            top = largest
        return scales.from_spelling(scale, top or 1.0, channel.decades, values)

    def _mix(self, detector: str, compensation: Compensation) -> dict[int, float]:
        """The compensated detector as a weighted sum of channels: their weights, by position.

        It is empty if compensation leaves the detector alone.
        """
        matrix = self._matrix(compensation)
        if not matrix or self._is_compensated(detector):
            return {}
        sources = [self.index(name) for name in matrix.channels]
        k = self.index(detector)
        if k not in sources:
            return {}
        weights = matrix.inverse[:, sources.index(k)].tolist()
        mix = {source: weight for source, weight in zip(sources, weights, strict=True) if weight}
        return {} if mix == {k: 1} else mix

    def _rounding_step(self, k: int) -> float:
        if not self.is_fcs:
            return 0.0  # A table's ties are left to the bandwidth's selector.
        raw = self._column(k, spread_indices(self.n, _EVENTS_TO_FIND_STEP))
        return self._channels[k].rounding_step(raw)


def _as_flowjo_spells(name: str) -> str:
    return name.replace("/", "_")
