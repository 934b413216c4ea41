"""The tables that the commands write."""

import io
from pathlib import Path

import numpy as np

from gpukde.cli import result_files
from gpukde.cytometry import Count, Gates, Gating


def test_labels_have_one_header_and_count_each_files_events_from_one(monkeypatch):
    monkeypatch.setattr(result_files, "_ROWS_AT_ONCE", 2)
    counts = [[Count(file, "P", None, 0, 0, 0, {})] for file in "ab"]
    labels = [np.array([1, -1, 0]), np.array([0])]
    file = io.BytesIO()
    result = Gating(["P", "Q"], counts, [], Gates(), labels=labels)
    result_files.write_labels(file, result, Path("o.csv"))
    assert file.getvalue().decode().replace('"', "").split() == [
        "file,event,label,population",
        "a,1,1,Q",
        "a,2,-1,",
        "a,3,0,P",
        "b,1,0,P",
    ]
