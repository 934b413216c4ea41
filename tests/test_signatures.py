"""Signatures are short enough to read in `help`, which the reference follows."""

import inspect
import pydoc

import pytest

import gpukde

NAMESPACES = [gpukde, gpukde.plot, gpukde.theory, gpukde.kernels, gpukde.cytometry, gpukde.compat]


@pytest.mark.parametrize("namespace", NAMESPACES, ids=lambda namespace: namespace.__name__)
def test_help_leaves_array_like_unexpanded(namespace):
    public = [getattr(namespace, name) for name in namespace.__all__]
    unreadable = {
        f"{each.__module__}.{each.__name__}"
        for each in public
        if callable(each) and "_SupportsArray" in pydoc.render_doc(each)
    }
    assert not unreadable, "their modules need `from __future__ import annotations`"


def test_a_signature_reads_as_it_was_written():
    assert "KDE | ArrayLike" in str(inspect.signature(gpukde.plot.pairs))
