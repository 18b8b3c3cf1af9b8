"""What a stored index holds, and the file that holds it.

The file is three .npy arrays end to end: a JSON header as bytes, the rows, and their indices.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

FORMAT = 1
# The header is padded to this multiple, which aligns mapped rows.
ALIGNMENT = 64


def check_format(number: int, what: str, newest: int = FORMAT) -> None:
    if number > newest:
        raise ValueError(
            f"{what} has format {number}, and this knnkern reads up to format {newest}; "
            "upgrade knnkern"
        )


def write(
    path: str | os.PathLike[str],
    header: dict[str, Any],
    pieces: Iterable[NDArray[Any]],
    layout: tuple[tuple[int, int], np.dtype[Any]],
    indices: NDArray[np.int64],
) -> None:
    """Write beside `path` and then rename, so that an earlier file is whole until the end."""
    target = Path(os.path.realpath(path))
    if target.is_dir() or not target.parent.is_dir():
        fault = IsADirectoryError if target.is_dir() else FileNotFoundError
        raise fault(f"cannot save to {os.fspath(path)}; name a file in a folder that exists")
    draft = target.with_name(f".knnkern-{uuid.uuid4().hex}.tmp")
    text = json.dumps({"kind": "knnkern.Index", **header}).encode()
    shape, dtype = layout
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.save(file, np.frombuffer(text + b" " * (-len(text) % ALIGNMENT), np.uint8))
            npy.write_array_header_1_0(
                file, {"descr": dtype.str, "fortran_order": False, "shape": shape}
            )
            for piece in pieces:
                for start in range(0, len(piece), length := max(1, 2**21 // shape[1])):
                    file.write(np.ascontiguousarray(piece[start : start + length], dtype).data)
            np.save(file, indices)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], mmap: bool) -> dict[str, Any]:
    """The state that `write` stored."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            state = json.loads(_next_array(file, False, 1, "u", 2**16).tobytes())
            if state["kind"] != "knnkern.Index":
                raise ValueError("it holds something else")
            if state["format"] <= FORMAT:
                state["rows"] = _next_array(file, mmap, 2, "fiu")
                state["indices"] = _next_array(file, False, 1, "i").astype(np.int64)
                _check_whole(state)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # NumPy's header parser raises many kinds
            raise ValueError(
                f"{name} is truncated, damaged or not from Index.save ({error}); save it again"
            ) from None
    check_format(state["format"], name)
    return state


def _check_whole(state: dict[str, Any]) -> None:
    indices, next_index = state["indices"], state["next_index"]
    if type(next_index) is not int or next_index >= 2**63:
        raise ValueError(f"its next index is {next_index!r}")
    steps = np.diff(indices, prepend=-1, append=next_index)
    if len(indices) != len(state["rows"]) or (steps <= 0).any() or not state["rows"].shape[1]:
        raise ValueError("its indices do not match its rows")
    if missing := {"metric", "p", "algorithm", "n_threads", "device"} - state.keys():
        raise ValueError(f"its header lacks {min(missing)}")


def _next_array(
    file: BinaryIO, mmap: bool, ndim: int, kinds: str, most_bytes: int = 2**63
) -> NDArray[Any]:
    npy.read_magic(file)
    shape, _, dtype = npy.read_array_header_1_0(file)
    start, count = file.tell(), int(np.prod(shape, dtype=object))
    end = start + count * dtype.itemsize
    if len(shape) != ndim or dtype.kind not in kinds or not 0 <= end - start <= most_bytes:
        raise ValueError("it holds something else")
    if end > os.fstat(file.fileno()).st_size:
        raise ValueError("it ends early")
    if mmap and count:
        array: NDArray[Any] = np.asarray(np.memmap(file, dtype, "r", start, shape))
    else:
        array = np.fromfile(file, dtype, count).reshape(shape)
    file.seek(end)
    return array
