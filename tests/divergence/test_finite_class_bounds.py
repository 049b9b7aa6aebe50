import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from marglik import EvidenceError
from marglik.divergence import gap_bound, log_class_size, loss_cap, sample_size, smoothed

SIZE = log_class_size(108)


def test_the_table_for_108_bytes():
    assert sample_size(0.05, SIZE) == 120_375
    assert sample_size(0.05, SIZE, delta=1) == 119_776
    assert sample_size(0.05, SIZE, zero_training_error=True) == 12_038
    assert gap_bound(4000, SIZE) == pytest.approx(0.274289, abs=5e-7)
    assert gap_bound(4000, SIZE, delta=1) == pytest.approx(0.273605, abs=5e-7)
    assert loss_cap(2, 0.01) == pytest.approx(5.298317, abs=5e-7)
    assert gap_bound(4000, SIZE, loss_range=loss_cap(2, 0.01)) == pytest.approx(1.453269, abs=5e-7)


@settings(max_examples=50)
@given(st.floats(1e-3, 0.5), st.floats(1, 1e4), st.floats(1e-6, 1), st.floats(1, 9), st.booleans())
def test_sample_size_is_the_least_that_reaches_the_gap(gap, size, delta, scale, zero):
    options = {"delta": delta, "loss_range": scale, "zero_training_error": zero}
    n = sample_size(gap, size, **options)
    before, after = gap_bound([n - 1, n], size, **options)
    assert after <= gap * (1 + 1e-14)
    assert before > gap * (1 - 1e-14)


def test_the_bounds_hold_for_the_luckiest_of_many_guessers():
    n, size, delta = 200, 1000, 0.05
    errors_allowed = n * (0.5 - gap_bound(n, np.log(size), delta=delta))
    assert delta / 50 < 1 - stats.binom.sf(errors_allowed, n, 0.5) ** size < delta
    error = gap_bound(n, np.log(size), delta=delta, zero_training_error=True)
    assert delta / 2 < 1 - (1 - (1 - error) ** n) ** size < delta


def test_smoothing_is_normalised_capped_and_cheap():
    log_p = np.array([-np.inf, np.log(0.25), np.log(0.75)])
    result = smoothed(log_p, 3, 0.1)
    assert np.exp(result).sum() == pytest.approx(1)
    assert -result.min() == pytest.approx(np.log(30))
    assert (log_p - result <= -np.log(0.9)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gap_bound([10, 0], SIZE), "n has the value 0"),
        (lambda: gap_bound(10, -1), "log_size"),
        (lambda: gap_bound(10, SIZE, delta=0), "delta"),
        (lambda: gap_bound(10, SIZE, loss_range=np.inf), "loss_range"),
        (lambda: sample_size(0, SIZE), "gap"),
        (lambda: smoothed([0.0], 2, 0), "alpha"),
        (lambda: log_class_size(-8), "n_bytes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(EvidenceError, match=message):
        call()
