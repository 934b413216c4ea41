"""What each of a file's channels is for, going by its name."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpukde.cytometry.channels import NOT_STAINED
from gpukde.cytometry.sample import Sample

#: A detector, and which measure of its pulse this is, as in FL1-A, FS TOF or FSCW.
_PULSE_MEASURE = re.compile(
    r"(.+?)(?:[-_. ]|(?<=SC))(A|H|W|Area|Height|Width|INT|PEAK|TOF)(?:[-_. ]?(?:LIN|LOG))?", re.I
)
_MEASURES = {"int": "a", "peak": "h", "tof": "w"}
_FORWARD = re.compile(r"FSC|FS\b|forward", re.I)
_SIDE = re.compile(r"SSC|SS\b|side", re.I)
_ANY_WIDTH = re.compile(r"(pulse|trigger pulse|event|cell)?[-_. ]?(width|length)", re.I)
#: What some instruments record beside each event, such as its number or the volume so far.
_BOOKKEEPING = re.compile(r"HDR-|event|doublet$|sample_?id|file", re.I)
#: Iridium stains every cell's DNA, so in mass cytometry it tells of a cell's size.
_IRIDIUM = re.compile(r"Ir19[13]|19[13]Ir", re.I)
_ISOTOPE = re.compile(r"([A-Z][a-z]?)(\d{2,3})|(\d{2,3})([A-Z][a-z]?)")
_NO_ANTIBODY = re.compile(r"(BC\d*|Di)?|.*(DNA|bead|barcode|background|BCKG).*", re.I)


class Roles(NamedTuple):
    """Detectors' names. One that the file lacks is None."""

    time: str | None
    forward: str | None  # the main measure of forward scatter
    side: str | None
    size: str | None  # forward scatter, or else DNA
    pulse_shapes: list[str]  # the heights and widths that may tell doublets by their area
    stains: list[str]  # one measure of each dye or metal
    markers: list[str]  # those of them that tell cells apart: not DNA, barcodes or empty masses

    @classmethod
    def of(cls, sample: Sample) -> "Roles":
        kind_of = dict(zip(sample.channels, sample.kinds, strict=True))
        marker_of = dict(zip(sample.channels, sample.markers, strict=True))
        measured = sample.detectors(None)
        forward = _by_measure([name for name in measured if _FORWARD.match(name)])
        side = _by_measure([name for name in measured if _SIDE.match(name)])
        dna = [name for name in measured if _IRIDIUM.search(name)]

        measures_of: dict[str, list[str]] = {}
        for name in _by_measure(measured):
            if not (NOT_STAINED.match(name) or _BOOKKEEPING.match(name)):
                measures_of.setdefault(_pulse_measure(name)[0], []).append(name)
        # The area serves, unless only another measure has been given a marker.
        chosen = {
            min(names, key=lambda name: not marker_of[name]) for names in measures_of.values()
        }
        stains = [name for name in measured if name in chosen]
        markers = [
            name
            for name in stains
            if kind_of[name] != "mass" or (name not in dna and _has_antibody(name, marker_of[name]))
        ]

        shapes = [name for name in measured if _ANY_WIDTH.fullmatch(name)]
        if forward:
            detector, measure = _pulse_measure(forward[0])
            others = [(detector, other) for other in "hw" if other != measure]
            shapes[:0] = [name for name in forward if _pulse_measure(name) in others]
        return cls(
            time=next((name for name, kind in kind_of.items() if kind == "time"), None),
            forward=next(iter(forward), None),
            side=next(iter(side), None),
            size=next(iter(forward + dna), None),
            pulse_shapes=shapes,
            stains=stains,
            markers=markers or stains,
        )

    @property
    def scatter(self) -> list[str]:
        return [name for name in (self.forward, self.side) if name]

    @property
    def reported(self) -> list[str]:
        """The channels whose medians are given when none are named."""
        return [*self.scatter, *self.stains]


def marker_names(sample: Sample, detectors: Sequence[str]) -> list[str]:
    """Each one's marker, or its own name if it has none. A marker that two share gets both."""
    names = [marker or name for name, marker in zip(sample.channels, sample.markers, strict=True)]
    uses = Counter(names)
    positions = map(sample.index, detectors)
    return [names[k] if uses[names[k]] == 1 else sample.label(k) for k in positions]


def _pulse_measure(name: str) -> tuple[str, str]:
    """The detector, and "a", "h" or "w". A name that does not say is taken for the area."""
    found = _PULSE_MEASURE.fullmatch(name)
    if not found:
        return name, "a"
    measure = found[2].lower()
    return found[1], _MEASURES.get(measure, measure[0])


def _by_measure(names: list[str]) -> list[str]:
    """Areas first, then heights, then widths."""
    return sorted(names, key=lambda name: _pulse_measure(name)[1])


def _has_antibody(detector: str, marker: str) -> bool:
    """Whether a mass channel's marker is more than its isotope, a barcode or a bead."""
    if isotope := _ISOTOPE.search(detector):
        for part in filter(None, isotope.groups()):
            marker = marker.replace(part, "", 1)
    return not _NO_ANTIBODY.fullmatch(re.sub(r"[\W_]", "", marker))
