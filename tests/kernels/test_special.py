"""The special functions: accuracy against mpmath, and limits against SciPy."""

from functools import cache, partial

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from fastlogit import special

pytestmark = pytest.mark.usefixtures("instruction_set")
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])

UFUNCS = {
    "sigmoid": lambda z: 1 / (1 + mp.exp(-z)),
    "log_sigmoid": lambda z: -mp.log1p(mp.exp(-z)),
    "softplus": lambda z: mp.log1p(mp.exp(z)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "odds": lambda p: p / (1 - p),
}
REDUCTIONS = ["logsumexp", "softmax", "log_softmax"]
LIMITS = [-np.inf, -1e30, -1e4, -0.0, 0.0, 1.0, 1e4, 1e30, np.inf, np.nan]


def exactly(function, x):
    with mp.workdps(50):
        return np.array([float(function(mp.mpf(float(value)))) for value in x])


@cache
def points_and_answers(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    if name in ("logit", "odds"):
        gaps = np.geomspace(float(limits.eps), 0.4, 150)
        tiny = np.geomspace(float(limits.tiny), 0.1, 150)
        x = np.r_[rng.uniform(0.001, 0.999, 600), tiny, 0.5 - gaps, 0.5 + gaps, 1 - gaps]
    else:
        underflow = -np.log(float(limits.smallest_subnormal))
        x = np.r_[rng.uniform(0, 20, 400), np.geomspace(1e-20, 1, 100), 1e4]
        x = np.r_[x, np.linspace(20, underflow + 2, 200)]
        x = np.r_[x, -x]
    x = x.astype(dtype)
    return x, exactly(UFUNCS[name], x)


def assert_within_bound(actual, expected, z):
    bound = 4 * np.finfo(z.dtype).eps * np.maximum(1, np.abs(z))
    assert actual.dtype == z.dtype
    assert np.max(np.abs(actual - expected) / bound) <= 1


@each_float
@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs_are_within_4_ulp(name, dtype):
    x, expected = points_and_answers(name, dtype)
    actual = getattr(special, name)(x)
    ulps = np.abs(actual - expected) / np.spacing(np.abs(expected).astype(dtype))
    assert actual.dtype == dtype
    assert ulps.max() <= 4, f"at {x[ulps.argmax()]!r}"


@each_float
@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs_at_every_length_and_stride(name, dtype):
    ufunc = getattr(special, name)
    x, expected = points_and_answers(name, dtype)
    assert isinstance(ufunc, np.ufunc)
    for part in [*map(slice, range(35)), slice(1, 514), slice(600, 0, -3)]:
        out = np.full(len(x), 7, dtype)
        ufunc(x[part], out=out[part])
        assert_allclose(out[part], expected[part], 8 * np.finfo(dtype).eps)
        out[part] = 7
        assert_array_equal(out, 7, "wrote outside the output")
    in_place = x.copy()
    assert_array_equal(ufunc(in_place, out=in_place), ufunc(x))


@each_float
@pytest.mark.parametrize(
    ("name", "scipys"),
    [
        ("sigmoid", scipy.special.expit),
        ("log_sigmoid", scipy.special.log_expit),
        ("softplus", lambda x: np.logaddexp(0, x)),
        ("logit", scipy.special.logit),
        ("logistic_cdf", scipy.stats.logistic.cdf),
        ("logistic_pdf", scipy.stats.logistic.pdf),
    ],
)
def test_limits_are_as_in_scipy(name, scipys, dtype):
    x = np.array(LIMITS, dtype)
    with np.errstate(all="ignore"):
        assert_allclose(getattr(special, name)(x), scipys(x), 1e-6)


def test_limits_of_odds():
    with np.errstate(all="ignore"):
        assert_array_equal(special.odds([0, 1, np.nan]), [0, np.inf, np.nan])


@each_float
@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("logistic_cdf", UFUNCS["sigmoid"]),
        ("logistic_pdf", lambda z: mp.sech(z / 2) ** 2 / 4 / 2.5),
    ],
)
def test_distribution_is_accurate(name, exact, dtype):
    x = np.linspace(-150, 150, 201, dtype=dtype)
    expected = exactly(lambda value: exact((value - 1.5) / 2.5), x)
    relative = getattr(special, name)(x, loc=1.5, scale=2.5) / expected - 1
    bound = 4 * np.finfo(dtype).eps * np.maximum(1, np.abs(x - 1.5) / 2.5)
    assert np.max(np.abs(relative) / bound) <= 1


@pytest.mark.parametrize("name", ["logistic_cdf", "logistic_pdf"])
@pytest.mark.parametrize("scale", [0.0, -1.0])
def test_scale_must_be_positive(name, scale):
    with pytest.raises(ValueError, match="scale"):
        getattr(special, name)(1.0, scale=scale)


@each_float
@pytest.mark.parametrize("spread", [1, 30, 1e4])
def test_reductions_are_accurate(dtype, spread):
    for length in [1, 2, 3, 7, 8, 9, 15, 16, 17, 65]:
        z = np.random.default_rng(length).normal(0, spread, length).astype(dtype)
        largest = np.abs(z).max(keepdims=True)
        with mp.workdps(50):
            total = mp.log(mp.fsum(mp.exp(float(value)) for value in z))
        log_proba = exactly(partial(mp.fsub, y=total), z)
        assert_within_bound(special.logsumexp(z), float(total), largest)
        assert_within_bound(special.log_softmax(z), log_proba, largest)
        assert_within_bound(special.softmax(z), np.exp(log_proba), largest)


def test_log_softmax_keeps_the_digits_of_a_near_certainty():
    assert_allclose(special.log_softmax([0.0, -50.0]), [-np.exp(-50), -50], 1e-14)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reductions_along_any_axis(name, axis):
    z = np.random.default_rng(1).standard_normal((3, 530, 10))[:, ::-1, ::2]
    expected = getattr(scipy.special, name)(z, axis=axis)
    assert_allclose(getattr(special, name)(z, axis=axis), expected, 1e-12, 1e-14, strict=True)


@each_float
@pytest.mark.parametrize("name", REDUCTIONS)
def test_limits_of_reductions_are_as_in_scipy(name, dtype):
    values = [-np.inf, 1.0, np.inf, np.nan]
    z = np.array([[first, second] for first in values for second in values], dtype)
    with np.errstate(all="ignore"):
        assert_allclose(getattr(special, name)(z), getattr(scipy.special, name)(z, axis=-1), 1e-6)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axis_out_of_range(name):
    with pytest.raises(ValueError, match="axis"):
        getattr(special, name)(np.zeros((2, 3)), axis=2)


@each_float
@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    "shape", [(700, 301), (3, 100_001), (100_001, 3), (90, 300, 5), (2, 9, 4001)]
)
@pytest.mark.parametrize("store", [np.ascontiguousarray, np.asfortranarray, np.flip])
def test_large_reductions_along_every_axis(name, dtype, shape, store):
    z = np.random.default_rng(2).standard_normal(shape).astype(dtype)
    z.flat[[5, 7000, 30_001]] = -np.inf, np.nan, 80
    z, tolerance = store(z), 20 * np.finfo(dtype).eps
    for axis in range(len(shape)):
        expected = getattr(scipy.special, name)(np.longdouble(z), axis=axis).astype(dtype)
        result = getattr(special, name)(z, axis=axis)
        assert_allclose(
            result, expected, 5 * tolerance, tolerance * (name != "softmax") + 1e-37, strict=True
        )


def test_a_long_vector_has_a_scalar_logsumexp():
    result = special.logsumexp(np.zeros(50_000))
    assert np.ndim(result) == 0
    assert_allclose(result, np.log(50_000), 1e-15)
