"""Tasks shared between their caller and the kept threads."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from gpukde.backends.threads import run_all


def test_nested_calls_give_their_results_in_order():
    def row(a):
        return run_all(lambda b: 10 * a + b, range(10), 3)

    assert run_all(row, range(10), 3) == np.arange(100).reshape(10, 10).tolist()


def test_a_helper_has_the_callers_error_state_and_its_error_is_raised():
    caller = threading.current_thread()
    both_started = threading.Barrier(2, timeout=30)

    def task(_):
        both_started.wait()
        return 0.0 if threading.current_thread() is caller else np.float64(1) / 0

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        run_all(task, range(2), 2)


def test_calls_give_their_results_after_the_main_thread_has_ended():
    program = """
import atexit, threading
from gpukde.backends.threads import run_all

def show():
    print(run_all(abs, [-1, -2, -3], 2))

def outlive():
    threading.main_thread().join()
    show()

show()
atexit.register(show)
threading.Thread(target=outlive).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[1, 2, 3]"] * 3, done.stderr
