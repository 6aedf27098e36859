from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from console import units
from console.charts import Chart, Series


@pytest.mark.parametrize(
    "unit, value, text",
    [
        (units.size, None, "—"),
        (units.size, 0, "0 B"),
        (units.size, 805306368, "768 MiB"),
        (units.size, 2**30 - 1, "1 GiB"),
        (units.compact, 999_999, "1M"),
        (units.cores, 1, "1 core"),
        (units.cores, 0.001, "<0.01 cores"),
        (units.percent, 0, "0%"),
        (units.percent, 0.0001, "<0.1%"),
        (units.percent, 1.004, "100%"),
        (units.usd, 0.004, "$0.0040"),
        (units.usd, 1234.5, "$1,234.50"),
        (units.duration, 59.7, "1 min"),
        (units.duration, 90061, "1 d 1 h"),
        (units.millis, 1500, "1.5 s"),
    ],
)
def test_figures_as_people_read_them(unit, value, text):
    assert unit(value) == text


@given(st.sets(st.integers(0, 40), min_size=1))
def test_a_chart_never_draws_across_a_missing_bucket(buckets):
    series = Series("x", {60 * bucket: bucket for bucket in buckets})
    drawn = Chart(title="x", unit="count", start=0, end=2460, step=60, series=[series]).description()
    values = drawn["series"][0]["values"]
    assert [value for value in values if value is not None] == sorted(buckets)
    for before, after in pairwise(values):
        assert None in (before, after) or after == before + 1
