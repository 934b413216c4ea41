"""Write files whole or not at all, without harming what is already at their names.

| The name leads to | What is done |
|---|---|
| nothing, or a file | a hidden file is written beside it, and renamed when all are complete |
| a symbolic link | the same, for the file that it points to; the link stays |
| an open descriptor, such as /dev/stdout | the output is added at the descriptor's position |
| a named pipe or a device | it is opened, and sent the output once that is complete |
"""

import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

#: Writes one output's content to an open binary file.
Writer = Callable[[IO[bytes]], object]

#: The signals by which `kill`, a job scheduler or a closed terminal ends a program.
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: Linux gives up on a chain of symbolic links after this many.
_MOST_LINKS = 40


def write_all(writers: Mapping[Path, Writer]) -> None:
    """Write each path with its writer. If any writer fails, no path is changed."""
    for path in writers:
        check_writable(path)
    hidden_files: dict[Path, Path] = {}
    held_back: dict[Path, IO[bytes]] = {}
    with ExitStack() as temporary_files:
        with _removed_at_end(hidden_files):
            for path, write in writers.items():
                if _can_rename_onto(path):
                    target = real_path(path)
                    hidden_files[target] = target.with_name(f".gpukde-{secrets.token_hex(8)}")
                    with _create_like(target, hidden_files[target]) as file:
                        write(file)
                else:
                    held_back[path] = temporary_files.enter_context(tempfile.TemporaryFile())
                    write(held_back[path])
            for target, hidden in hidden_files.items():
                hidden.replace(target)
        # Pipes come last: their readers may stop early, or never start.
        for path, content in held_back.items():
            _send(content, path)


def check_writable(path: Path) -> None:
    """Raise an OSError that says why, if `path` cannot be written."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} cannot be written: it is a folder; name a file")
    if path.exists():
        if descriptor_of(path) is None and not os.access(path, os.W_OK):
            raise PermissionError(f"{path} cannot be written: it is read-only")
        return
    target = real_path(path)
    if target.is_symlink() or descriptor_of(path) is not None or not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written; name a file in a folder that exists")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"{path} cannot be written: its folder is read-only")


def holds_data(path: Path) -> bool:
    """Whether writing to `path` would replace something."""
    return descriptor_of(path) is None and path.is_file() and path.stat().st_size > 0


def descriptor_of(path: Path) -> int | None:
    """The open descriptor that a name such as /dev/stdout or /dev/fd/3 stands for, if any."""
    descriptors = real_path(Path("/dev/fd"))
    # Links are followed one at a time, as the last one leads on to the descriptor's own file.
    for _ in range(_MOST_LINKS):
        if real_path(path.parent) == descriptors and path.name.isdecimal():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def real_path(path: Path) -> Path:
    """With every link followed. Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def _can_rename_onto(path: Path) -> bool:
    is_stream = descriptor_of(path) is not None or (path.exists() and not path.is_file())
    return not is_stream and os.access(real_path(path).parent, os.W_OK)


@contextmanager
def _create_like(target: Path, hidden: Path) -> Iterator[IO[bytes]]:
    """Open a new file with the owner and permissions of the one that it is to replace, if any."""
    replaces = target.exists()
    # A private file's successor must not be open to others even for a moment.
    mode = 0o600 if replaces else 0o666
    with open(hidden, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if replaces:
            status = target.stat()
            if hasattr(os, "chown"):
                with suppress(OSError):  # Anyone may pass a file to a group of theirs.
                    os.chown(hidden, -1, status.st_gid)
                with suppress(OSError):  # Only root may pass it to another user.
                    os.chown(hidden, status.st_uid, -1)
            with suppress(PermissionError):  # Some file systems have no permissions to set.
                shutil.copystat(target, hidden)
        yield file


def _send(content: IO[bytes], path: Path) -> None:
    # Opening /dev/stdout by name would empty the file that the shell redirected it to.
    descriptor = descriptor_of(path)
    content.seek(0)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        shutil.copyfileobj(content, stream)


@contextmanager
def _removed_at_end(hidden_files: Mapping[Path, Path]) -> Iterator[None]:
    """Remove the hidden files when the block ends, even if a signal ends the whole program."""

    def remove() -> None:
        for hidden in hidden_files.values():
            hidden.unlink(missing_ok=True)

    def remove_and_die(number: int, frame: Any) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # Only the main thread may set a handler, and the program's own handlers are left alone.
    in_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = [
        number
        for number in _ENDING_SIGNALS
        if in_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in unhandled:
        signal.signal(number, remove_and_die)
    try:
        yield
    finally:
        remove()
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
