"""What is printed."""

import numpy as np

from gpukde.cli import summaries
from gpukde.cytometry import Count, Gates, Gating


def test_counts_add_up_over_files_and_an_empty_file_has_no_say_in_the_median():
    counts = [
        [Count("a", "P", None, 1000, 2000, 1, {"x": 1.0})],
        [Count("b", "P", None, 500, 3000, 2, {"x": 4.0})],
        [Count("c", "P", None, 0, 1000, 0, {"x": np.nan})],
    ]
    report = summaries.of_gating(Gating(["P"], counts, [], Gates()))
    assert report.lines == [
        "6,000 events in 3 files; medians are those of the typical file",
        "  population  events  of parent  at limit  median x",
        "  P            1,500     25.00%         3       2.5",
    ]
    assert report.summary["files"][2]["populations"][0]["medians"] == {"x": None}
