import os
from pathlib import Path

import numpy as np
import pytest

from knnkern import _kernels


@pytest.fixture(params=_kernels.supported_isas())
def isa(request, monkeypatch):
    """Run a test on each instruction set that the host has."""
    monkeypatch.setattr(_kernels, "active", _kernels.load(request.param))
    return request.param


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("KNNKERN_DATA"):
        pytest.skip("KNNKERN_DATA does not name a folder with the data sets")
    return Path(os.environ["KNNKERN_DATA"])


@pytest.fixture(scope="session")
def cifar(data_dir):
    """X_train, y_train, X_test and y_test, with the images flattened."""
    with np.load(data_dir / "cifar10_cs231n.npz") as file:
        train, test = file["X_train"], file["X_test"]
        return train.reshape(5000, -1), file["y_train"], test.reshape(500, -1), file["y_test"]
