import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgeline._rl.lengths import log_normal_lengths, own_lengths


@settings(max_examples=40, deadline=None, derandomize=True)
@given(cap=st.integers(2, 100_000), share=st.floats(0.01, 1), count=st.integers(1, 500))
def test_the_mean_is_the_one_asked_for_whatever_the_cap_cuts(cap, share, count):
    mean = max(cap * share, 1.5)
    lengths = log_normal_lengths(mean, cap, 0.8)
    drawn = lengths.spread(count)
    assert drawn.mean() == pytest.approx(mean, rel=1e-4)
    assert mean * 0.99 <= lengths.longest(count) <= cap * (1 + 1e-9) >= drawn.max() * (1 - 1e-9)


def test_the_longest_is_that_of_random_draws():
    random = np.random.default_rng(0)
    drawn = random.lognormal(np.log(1000) - 0.8**2 / 2, 0.8, (4000, 256))
    assert log_normal_lengths(1000, 10**6, 0.8).longest(256) == pytest.approx(drawn.max(axis=1).mean(), rel=0.02)


def test_own_lengths_keep_their_shares_and_meet_the_cap():
    lengths = own_lengths(np.array([100.0, 100, 100, 5000]), 2000)
    assert lengths.spread(4) == pytest.approx([100, 100, 100, 2000])
    assert (lengths.mean, lengths.capped_share) == pytest.approx((575, 0.25))
    assert lengths.longest(2) == pytest.approx(100 * 9 / 16 + 2000 * 7 / 16, rel=0.01)
