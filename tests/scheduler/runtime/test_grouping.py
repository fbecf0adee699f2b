import numpy as np
import pytest

from hasi.errors import InputError
from scheduler.runtime.grouping import group_filters, regroup


def test_similar_filters_share_a_group():
    active = np.array([[10, 91], [90, 50], [51, 11]])
    order = group_filters(active, np.zeros(3, int))
    assert np.take_along_axis(active, order, axis=0).tolist() == [[90, 91], [51, 50], [10, 11]]


def test_a_filter_stays_in_its_domain():
    active = np.array([[1], [2], [3], [4]])
    assert group_filters(active, np.array([0, 0, 5, 5])).ravel().tolist() == [1, 0, 3, 2]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([0, 1, 2], "integers of shape"),
        ([[0.0], [1.0], [2.0]], "integers of shape"),
        ([[0], [0], [2]], "each group once"),
        ([[0], [2], [1]], "out of its domain"),
    ],
)
def test_a_function_that_loses_or_misplaces_a_filter_is_refused(answer, cause):
    with pytest.raises(InputError, match=cause):
        regroup(lambda *_: answer, np.ones((3, 1), np.int64), np.array([0, 0, 1]))
