import time

import pytest

from reason_sdk._utils.parallel import map_rows


def test_map_rows_preserves_order():
    assert map_rows(lambda row: time.sleep(0.002 * (row % 3)) or row, range(30), disable=True) == list(
        range(30)
    )


def test_first_exception_cancels_remaining_rows():
    started_rows = []

    def process_row(row):
        started_rows.append(row)
        time.sleep(0.01)
        return 1 / row

    with pytest.raises(ZeroDivisionError):
        map_rows(process_row, range(5000), disable=True)
    assert len(started_rows) < 5000
