"""Moving users' arrays to the card, and results back to where their queries came from."""

import sys
from typing import Any

import numpy as np
import torch

from knnkern._engine.inputs import as_matrix
from knnkern._engine.validation import INTEGER_LIMIT, MAX_MAGNITUDE, check_values

# Host rows travel in pieces of this size, which bounds the copy that converting them makes.
UPLOAD_BYTES = 2**26


def device_of(values: Any) -> torch.device:
    """The card that holds `values`; for a host array, PyTorch's current one."""
    if isinstance(values, np.ndarray):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cuda", values.__dlpack_device__()[1])


def as_tensor(values: Any) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values.detach()
    # PyTorch has no negative strides.
    if min(getattr(values, "strides", (0,))) < 0:
        values = values.copy()
    return torch.from_dlpack(values)


def _kept_as(is_bytes: bool, is_float: bool, itemsize: int) -> str:
    """The narrowest of the kernels' three types that holds every value."""
    if is_bytes:
        return "uint8"
    return "float32" if itemsize <= (4 if is_float else 2) else "float64"


def upload(
    values: Any, name: str, device: torch.device, copy: bool, first: int = 0
) -> torch.Tensor:
    """Checked, contiguous rows on the card. `first` is the number that errors give row 0."""
    if isinstance(values, np.ndarray):
        is_float = values.dtype.kind == "f"
        dtype = _kept_as(values.dtype == np.uint8, is_float, values.itemsize)
        rows = torch.empty(values.shape, dtype=getattr(torch, dtype), device=device)
        length = max(1, UPLOAD_BYTES // (values.shape[1] * rows.itemsize))
        for start in range(0, len(values), length):
            some = slice(start, start + length)
            cells = np.require(values[some], dtype, ["C", "A", "W"]).ravel()
            rows[some].view(-1).copy_(torch.from_numpy(cells))
    else:
        values = as_tensor(values)
        if values.is_complex():
            as_matrix(np.empty((1, 1), complex), name)  # raises
        is_float = values.is_floating_point()
        dtype = _kept_as(values.dtype in (torch.uint8, torch.bool), is_float, values.itemsize)
        rows = values.to(
            device, getattr(torch, dtype), copy=copy, memory_format=torch.contiguous_format
        ).contiguous()
    if rows.is_floating_point() and len(rows):
        _check(rows, name, first, is_float)
    return rows


def _check(rows: torch.Tensor, name: str, first: int, is_float: bool) -> None:
    largest = MAX_MAGNITUDE if is_float else INTEGER_LIMIT - 1
    if torch.stack(rows.aminmax()).abs().max().item() <= largest:
        return
    good = torch.stack(rows.aminmax(dim=1)).abs().amax(0).double() <= largest
    row = int(good.logical_not().nonzero()[0])
    cells = rows[row : row + 1].cpu().numpy()
    if not is_float:
        cells = cells.clip(-INTEGER_LIMIT, INTEGER_LIMIT).astype(np.int64)
    check_values(cells, name, first + row)


def library_of(values: Any) -> str:
    """Whose arrays the results for these queries are: numpy, cupy or torch."""
    if isinstance(values, np.ndarray):
        return "numpy"
    return "cupy" if type(values).__module__.startswith("cupy") else "torch"


def deliver(result: torch.Tensor, library: str) -> Any:
    if library == "numpy":
        return result.numpy()
    return sys.modules["cupy"].from_dlpack(result) if library == "cupy" else result
