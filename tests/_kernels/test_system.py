"""The guard, the transpose and the choice of instruction set."""

import os
import subprocess
import sys

import numpy as np
import pytest

from sprylearn._kernels.system import input_checks, matrix_transpose


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 3, 16, 17, 33, 200_001])
def test_magnitudes_see_every_place(dtype, size):
    for at in {0, size // 2, size - 1}:
        values = np.zeros(size, dtype)
        values[at] = -3
        assert input_checks.magnitudes(values, 2) == (3, 3)
        for bad in (np.nan, np.inf, -np.inf):
            values[at] = bad
            assert input_checks.magnitudes(values, 2)[1] == np.inf


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (700, 3), (17, 259)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transposed(shape, dtype):
    X = np.random.default_rng(0).standard_normal(shape, dtype)
    np.testing.assert_array_equal(matrix_transpose.transposed(X, 2), X.T)


def test_unknown_instruction_set_is_refused():
    command = [sys.executable, "-c", "import sprylearn.cluster"]
    done = subprocess.run(command, env=os.environ | {"SPRYLEARN_ISA": "mmx"}, capture_output=True, text=True)
    assert "SPRYLEARN_ISA is 'mmx'" in done.stderr


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("columns", "starts", "plain"),
    [
        ([0, 2, 1], [0, 2, 2, 3], True),
        ([2, 0, 1], [0, 2, 2, 3], False),
        ([2, 2, 1], [0, 2, 2, 3], False),
        ([0, 3, 1], [0, 2, 2, 3], False),
        ([0, 2, -1], [0, 2, 2, 3], False),
        ([0, 2, 1], [0, 99, 2, 3], False),
        ([0, 2, 1], [0, 2, 2, 4], False),
        ([0, 2, 1], [0, 2, 3], False),
    ],
)
def test_only_sound_sparse_matrices_are_plain(dtype, columns, starts, plain):
    assert input_checks.is_plain_csr(np.ones(3), np.array(columns, dtype), np.array(starts, dtype), 3, 3) == plain
