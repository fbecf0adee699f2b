import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scheduler.compiler.profiler import profile_layer


def random_filters(seed, terms, limit):
    return np.random.default_rng(seed).integers(-limit, limit + 1, (5, terms), np.int8)


filters = st.builds(random_filters, st.integers(0, 999), st.integers(1, 300), st.sampled_from([0, 3, 127]))


@given(filters)
def test_active_counts_are_exact(weight):
    expected = (abs(weight)[:, :, None] >= np.arange(129)).sum(axis=1)
    table = profile_layer(weight)
    assert np.array_equal(table.active, expected)
    assert np.array_equal(table.active_counts(), np.count_nonzero(weight, axis=1))


@given(filters, st.floats(0, 1))
def test_no_threshold_that_keeps_a_weight_comes_nearer_the_rate(weight, rate):
    table = profile_layer(weight)
    thresholds = table.thresholds(np.full(5, rate))
    wanted = (1 - rate) * weight.shape[1]
    assert thresholds.min() >= 1
    for kept, choices in zip(table.active_counts(thresholds), table.active[:, 1:], strict=True):
        assert abs(kept - wanted) == min(abs(choices[choices > 0] - wanted), default=wanted)
