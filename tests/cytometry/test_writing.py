"""Files are written whole or not at all, and what is at their names is respected."""

import os
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gpukde.cytometry import (
    writing,
)
from gpukde.cytometry.writing import write_all
from tests.cli.inputs import contents


def new(file):
    file.write(b"new")


def test_a_failure_changes_no_file_and_sends_nothing():
    def fail(file):
        file.write(b"half")
        raise OSError("no space")

    Path("a").write_text("old")
    with open("log", "wb") as log, pytest.raises(OSError, match="no space"):
        write_all({Path("a"): new, Path(f"/dev/fd/{log.fileno()}"): new, Path("b"): fail})
    assert contents() == {"a": b"old", "log": b""}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_link_stays_and_its_file_keeps_its_mode_and_owner(mode):
    def check_while_writing(file):
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        new(file)

    target = Path("a" * 255)  # The longest name that a file may have.
    target.write_text("old")
    target.chmod(mode)
    if os.geteuid() == 0:
        os.chown(target, 1234, 5678)
    before = target.stat()
    Path("link").symlink_to(target)
    write_all({Path("link"): check_while_writing})
    after = target.stat()
    assert Path("link").is_symlink() and target.read_text() == "new"
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )


def test_a_new_file_has_the_usual_mode_even_through_a_link():
    Path("usual").touch()
    Path("link").symlink_to("a")
    write_all({Path("link"): new})
    assert Path("a").stat().st_mode == Path("usual").stat().st_mode


def test_a_named_pipe_is_written_to_and_stays_a_pipe():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_all({Path("pipe"): new})
    assert os.read(reader, 10) == b"new" and Path("pipe").is_fifo()
    os.close(reader)


def test_a_descriptor_is_written_where_it_stands_even_through_a_link():
    with open("log", "wb", buffering=0) as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"before ")
        write_all({Path("link"): new})
        log.write(b" after")
    assert Path("log").read_text() == "before new after"


@pytest.mark.parametrize("name", [".", "nowhere/a", "loop", "/dev/fd/987"])
def test_names_that_lead_nowhere(name):
    Path("loop").symlink_to("loop")
    with pytest.raises(OSError, match="cannot be written"):
        write_all({Path(name): new})


def test_a_read_only_file_is_kept(monkeypatch):
    Path("a").write_text("old")
    # Root may write anything, so the system's answer is stood in for.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).is_dir())
    with pytest.raises(PermissionError, match="read-only"):
        write_all({Path("a"): new})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_nothing_behind(number):
    Path("a").write_text("old")
    program = f"""
import pathlib, runpy, signal
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # As the tests may run under nohup.
signal.signal(signal.SIGINT, signal.default_int_handler)
write_all = runpy.run_path({writing.__file__!r})["write_all"]
write_all({{pathlib.Path("a"): lambda file: (file.write(b"half"), signal.raise_signal({number}))}})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == -number
    )
    assert contents() == {"a": b"old"}


def test_handlers_are_left_as_they_were_and_any_thread_may_write():
    before = signal.getsignal(signal.SIGTERM)
    write_all({Path("a"): new})
    assert signal.getsignal(signal.SIGTERM) == before
    thread = threading.Thread(target=write_all, args=[{Path("b"): new}])
    thread.start()
    thread.join()
    assert contents() == {"a": b"new", "b": b"new"}
