import pytest

from gpukde.runtime.progress import paced, row_blocks


@pytest.mark.parametrize("n", [1, 1000])
def test_batches_cover_each_row_once(n):
    for parts in list(paced(n, 3)), list(row_blocks("rows", n, 1.4e6)):
        assert [row for part in parts for row in range(n)[part]] == list(range(n))
        assert len(parts) > 1 or n == 1
