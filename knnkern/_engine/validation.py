"""Converting unusual arrays and optional arguments, and naming the values that are refused."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

# Squares of differences, summed over the most columns allowed, stay finite.
MAX_MAGNITUDE = 1e150
# From here on, float64 cannot tell neighbouring integers apart.
INTEGER_LIMIT = 2**53
_CHECK_BLOCK_CELLS = 2**20
_DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged


def as_array(values: Any, name: str) -> NDArray[Any]:
    if values is None:
        raise TypeError(f"{name} is None; for stored rows, use Index(data).search(None, k)")
    if hasattr(values, "tocsr"):
        raise TypeError(
            f"{name} is a sparse matrix; pass {name}.toarray(), or use an estimator such as "
            "knnkern.NearestNeighbors, which takes sparse input"
        )
    if is_on_gpu(values):
        raise TypeError(
            f"{name} is on a GPU; copy it to the host, or use knnkern.Index with device='cuda'"
        )
    if hasattr(values, "_mask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked cells; fill them or drop their rows")
    if getattr(values, "requires_grad", False):
        values = values.detach()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is ragged; give every row the same length ({error})") from None


def as_real(array: NDArray[Any], name: str) -> NDArray[Any]:
    kind = array.dtype.kind
    if kind == "b":
        return array.view(np.uint8)
    if kind == "c":
        raise ValueError(f"{name} is complex; pass its real and imaginary parts as columns")
    if kind in "SUT" or (kind == "O" and any(isinstance(v, str | bytes) for v in array.flat)):
        raise ValueError(f"{name} holds text; encode it as numbers, or drop those columns")
    if kind not in "fO":
        raise ValueError(f"{name} has dtype {array.dtype}; convert it to real numbers")
    if kind == "O" and any(isinstance(v, int) and abs(v) >= INTEGER_LIMIT for v in array.flat):
        raise ValueError(f"{name} {_INTEGER_FAULT}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} holds missing values or others that are not real numbers; "
            f"fill or drop them ({error})"
        ) from None


_INTEGER_FAULT = (
    "has an integer outside the range of +-2**53 that float64 holds exactly; "
    "subtract an offset, or convert to float to accept the rounding"
)


def check_values(matrix: NDArray[Any], name: str, first_row: int = 0, bits: bool = False) -> None:
    """Raise for the first row with a value that no distance is defined on.

    The kernels notice bad values as they read; this slower pass finds and names the row.
    `bits` asks for bytes, and `first_row` is the number that the user knows row 0 by.
    """
    block_rows = max(1, _CHECK_BLOCK_CELLS // matrix.shape[1])
    for start in range(0, len(matrix), block_rows):
        block = matrix[start : start + block_rows].astype(np.float64, copy=False)
        if bits:
            good = (block >= 0) & (block <= 255) & (block == np.rint(block))
        else:
            good = np.abs(block) <= (
                MAX_MAGNITUDE if matrix.dtype.kind == "f" else INTEGER_LIMIT - 1
            )
        if good.all():
            continue
        row, column = np.argwhere(~good)[0]
        value = block[row, column]
        if not np.isfinite(value):
            fault = f"contains {'NaN' if np.isnan(value) else 'infinity'}; fill or drop such values"
        elif bits:
            fault = f"holds {value:g}, but hamming_bits takes bytes; pack bits with np.packbits"
        elif matrix.dtype.kind == "f":
            fault = f"holds {value:g}, outside the range of +-{MAX_MAGNITUDE:g}; rescale the data"
        else:
            fault = _INTEGER_FAULT
        raise ValueError(f"row {first_row + start + row} of {name} (column {column}) {fault}")


def name_bad_value(*suspects: tuple[NDArray[Any], str, int]) -> NoReturn:
    """After a kernel's BadValue, find it among these (matrix, name, first row)."""
    try:
        for suspect in suspects:
            check_values(*suspect)
    except ValueError as named:
        raise named from None
    raise ValueError("an input changed while it was being read; pass a copy")


def is_on_gpu(values: Any) -> bool:
    locate = getattr(values, "__dlpack_device__", None)
    return locate is not None and locate()[0] in _DLPACK_GPU_MEMORY


def _on_host(values: Any) -> Any:
    return np.from_dlpack(values, device="cpu") if is_on_gpu(values) else values


def refuse_index(index: int) -> NoReturn:
    raise ValueError(
        f"no live row has index {index}: it was removed or never given out; "
        "Index.indices lists the live ones"
    )


def as_indices(values: Any, name: str) -> NDArray[np.int64]:
    indices = np.atleast_1d(list(values) if isinstance(values, set) else _on_host(values))
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be a list of whole numbers, got shape {indices.shape} and dtype "
            f"{indices.dtype}; np.flatnonzero turns a mask into one"
        )
    return indices.astype(np.int64)


def as_mask(values: Any, n_indices: int) -> NDArray[np.bool_]:
    # A copy, so that the rows it allows cannot change between counting and searching.
    mask = np.array(_on_host(values))
    if mask.dtype != bool or mask.shape != (n_indices,):
        raise ValueError(
            f"mask must hold one bool for each of the {n_indices} indices given out, removed "
            f"ones included; got shape {mask.shape} and dtype {mask.dtype}"
        )
    return mask


def as_radii(values: Any, n_queries: int, metric_name: str) -> NDArray[np.float64]:
    if type(values) is float and values >= 0:  # the usual case, at a fifth of the cost
        return np.array(values).repeat(n_queries)
    radii = np.asarray(values)
    if radii.dtype.kind not in "fiu" or radii.shape not in ((), (n_queries,)):
        raise ValueError(
            f"radius must be a number, or one for each of the {n_queries} queries; got shape "
            f"{radii.shape} and dtype {radii.dtype}"
        )
    radii = np.full(n_queries, radii, np.float64)
    if not (radii >= (-np.inf if metric_name == "inner_product" else 0)).all():
        raise ValueError("radius must not be NaN, nor negative unless the metric is inner_product")
    return radii
