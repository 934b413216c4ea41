"""Files that are analysed together. A bad one is left out, and does not lose the rest."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from os import PathLike
from typing import Any, TypeVar

from gpukde.cytometry.sample import Sample
from gpukde.runtime.progress import Progress

File = str | PathLike | Sample
Result = TypeVar("Result")

#: A batch this small stays in memory between passes. A larger one is read again, file by file.
_MOST_FILES_KEPT = 2


class Batch:
    """Paths or samples, and the function that reads a path."""

    def __init__(self, files: File | Iterable[File], read: Callable[[Any], Sample]) -> None:
        self._files = [files] if isinstance(files, str | PathLike | Sample) else list(files)
        if not self._files:
            raise ValueError("there are no files; give at least one")
        self._read = read
        self._error_at: dict[int, str] = {}
        self.names = [file.name if isinstance(file, Sample) else str(file) for file in self._files]

    def __len__(self) -> int:
        return len(self._files)

    @property
    def errors(self) -> list[tuple[str, str]]:
        """The name of each file that has been left out, and why."""
        return [(self.names[k], message) for k, message in sorted(self._error_at.items())]

    def map(self, task: Callable[[int, Sample], Result]) -> Generator[Result, None, None]:
        """Call the task with each file's position and its sample, and yield the results.

        A file that fails is left out of this pass and all later ones. It is an error only if
        none remains.
        """
        with Progress("files", len(self)) as progress:
            for position in range(len(self)):
                if position not in self._error_at:
                    try:
                        yield task(position, self._sample(position))
                    except (ValueError, OSError) as error:
                        self._error_at[position] = " ".join(str(error).split())
                progress.advance()
        if len(self._error_at) == len(self):
            others = " (no other file worked either)" if len(self) > 1 else ""
            raise ValueError(self._error_at[0] + others)

    def first(self, task: Callable[[Sample], Result]) -> Result:
        """What the task gives for the first file on which it works."""
        with closing(self.map(lambda _, sample: task(sample))) as results:
            return next(results)

    def _sample(self, position: int) -> Sample:
        file = self._files[position]
        sample = file if isinstance(file, Sample) else self._read(file)
        if len(self) <= _MOST_FILES_KEPT:
            self._files[position] = sample
        return sample
