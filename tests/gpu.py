"""What the GPU's tests share."""

import numpy as np
import pytest

from knnkern._engine.cuda.snapshot import check_gpu
from tests.routes import assert_same


def require_gpu():
    """Skip the calling module where there is no GPU; else return torch."""
    try:
        check_gpu()
    except (ImportError, RuntimeError) as error:
        pytest.skip(str(error), allow_module_level=True)
    return pytest.importorskip("torch")


def assert_same_bits(found, expected):
    assert_same(found, expected)
    np.testing.assert_array_equal(np.signbit(found[0]), np.signbit(expected[0]))
