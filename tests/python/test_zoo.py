"""The comparison behind `make models` notices every way of being wrong."""

import numpy as np
import pytest

from bench.suite import MismatchError
from bench.zoo.compare import largest_gap

TOKENS, SCORES = np.array([[3, 4]]), np.array([1, -4], np.float32)


def test_the_gap_is_a_share_of_the_largest_element():
    assert largest_gap([TOKENS, SCORES + 1], [TOKENS, SCORES]) == 0.25


def test_a_nan_in_any_output_is_within_no_tolerance():
    assert np.isnan(largest_gap([SCORES, SCORES * np.nan, SCORES], [SCORES] * 3))


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        ([TOKENS], "1 outputs, not 2"),
        ([TOKENS, SCORES[None]], r"output 1 is float32\[1, 2\], not float32\[2\]"),
        ([TOKENS, SCORES.astype(np.float16)], "output 1 is float16"),
        ([np.array([[3, 5]]), SCORES], r"output 0 differ, first at \[0, 1\]"),
    ],
)
def test_other_counts_shapes_types_and_integers_are_mismatches(actual, message):
    with pytest.raises(MismatchError, match=message):
        largest_gap(actual, [TOKENS, SCORES])
