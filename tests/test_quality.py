"""Scores of output against references."""

import functools

from hypothesis import example, given
from hypothesis import strategies as st

from s2s.metrics.scores import edit_distance


@given(st.text("abc", max_size=9), st.text("abc", max_size=9))
@example("kitten", "sitting")
def test_edit_distance_equals_its_definition(first, second):
    @functools.cache
    def plain(a, b):
        if not (a and b):
            return len(a + b)
        return min(plain(a[1:], b) + 1, plain(a, b[1:]) + 1, plain(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(first, second) == plain(first, second)
