"""The kernels equal the reference at every awkward size, dtype and layout."""

import numpy as np
import pytest
from helpers import assert_all_close, evaluate, kernel_arguments

import fastlogit
from fastlogit import reference

pytestmark = pytest.mark.usefixtures("instruction_set")

LANE_EDGES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]
BLOCK_EDGES = [edge + step for edge in (48, 64, 128, 256, 512, 1024) for step in (-1, 0, 1)]

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_order = pytest.mark.parametrize("order", "CF")
each_loss = pytest.mark.parametrize("classes", [2, 3])


def assert_equals_reference(arguments):
    X = np.asarray(arguments["X"])
    tolerance = 1e-11 if X.dtype.kind == "f" and X.dtype.itemsize >= 8 else 3e-5
    results = evaluate(fastlogit, **arguments)
    assert all(np.asarray(result).dtype == np.float64 for result in results)
    assert_all_close(results, evaluate(reference, **arguments | {"X": X.astype(float)}), tolerance)


@each_float
@each_order
@each_loss
@pytest.mark.parametrize("extras", [False, True])
def test_row_counts(dtype, order, classes, extras):
    for rows in [*LANE_EDGES, *BLOCK_EDGES]:
        assert_equals_reference(
            kernel_arguments(rows, 5, classes, dtype=dtype, order=order, extras=extras)
        )


@each_float
@each_order
@each_loss
def test_column_counts(dtype, order, classes):
    for columns in [*LANE_EDGES, 63, 64, 65, 129]:
        assert_equals_reference(kernel_arguments(37, columns, classes, dtype=dtype, order=order))


@each_float
@each_order
def test_class_counts(dtype, order):
    for classes in [3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 33]:
        assert_equals_reference(kernel_arguments(37, 3, classes, dtype=dtype, order=order))


@each_float
@each_order
@pytest.mark.parametrize("shape", [(60_001, 19, 2), (20_001, 9, 3), (131, 601, 2)])
def test_inputs_of_many_blocks(dtype, order, shape):
    assert_equals_reference(kernel_arguments(*shape, dtype=dtype, order=order))


@each_float
@each_order
@pytest.mark.parametrize("columns", [8, 17, 40, 300])
def test_rows_that_are_read_in_eight_streams(dtype, order, columns):
    for rows in [255, 256, 263, 264, 1031, 2048, 5003]:
        assert_equals_reference(kernel_arguments(rows, columns, dtype=dtype, order=order))


def unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def read_only(array):
    array.setflags(write=False)
    return array


VIEWS = {
    "unaligned": unaligned,
    "read-only": read_only,
    "shifted by one entry": lambda a: np.append(a.flat[:1], a)[1:].reshape(a.shape),
    "every other row": lambda a: np.repeat(a, 2, axis=0)[::2],
    "every other column": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "leading columns": lambda a: np.concatenate([a, a], axis=-1)[..., : a.shape[-1]],
    "leading rows, column-major": lambda a: np.asfortranarray(np.concatenate([a, a]))[: len(a)],
    "reversed": np.flip,
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "list": np.ndarray.tolist,
}


@each_float
@each_loss
@pytest.mark.parametrize("view", VIEWS)
def test_views_of_every_argument(dtype, classes, view):
    arguments = kernel_arguments(531, 9, classes, dtype=dtype)
    assert_equals_reference({name: VIEWS[view](array) for name, array in arguments.items()})


@each_loss
@pytest.mark.parametrize(
    "dtype", ["f2", "g", ">f4", ">f8", ">i4", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
)
def test_dtypes_of_x(dtype, classes):
    arguments = kernel_arguments(531, 9, classes)
    X = np.abs(arguments["X"]) if np.dtype(dtype).kind == "u" else arguments["X"]
    assert_equals_reference(arguments | {"X": np.round(2 * X).astype(dtype)})


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", ">i8"])
def test_dtypes_of_y(dtype):
    arguments = kernel_arguments()
    assert_equals_reference(arguments | {"y": arguments["y"].astype(dtype)})


def test_gradients_take_the_shapes_of_a_flat_coef_and_a_scalar_intercept():
    arguments = kernel_arguments()
    assert_equals_reference(arguments | {"coef": arguments["coef"][0], "intercept": 0.3})


@each_float
@each_loss
@pytest.mark.parametrize("view", VIEWS)
def test_views_without_weights_or_offset(dtype, classes, view):
    arguments = kernel_arguments(31, 4, classes, dtype=dtype, extras=False)
    arguments["coef"] = arguments["coef"].astype(dtype)
    assert_equals_reference({name: VIEWS[view](array) for name, array in arguments.items()})


@each_float
@each_loss
def test_very_long_rows(dtype, classes):
    arguments = kernel_arguments(70, 17_001, classes, dtype=dtype, extras=False)
    ours, theirs = (kernels.nll_and_gradient(**arguments) for kernels in (fastlogit, reference))
    assert_all_close(ours, theirs, 1e-11 if dtype == np.float64 else 3e-5)
