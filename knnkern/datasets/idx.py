"""The IDX files of MNIST and its relatives."""

import gzip
import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern.datasets.dataset import Dataset, PathLike, from_parts, reading, split_rows

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_FILE_NAME = re.compile(
    r"(?!\.)(?P<family>.*?)(?:(?P<part>train|t10k|test)[-_])?"
    r"(?P<kind>images|labels)[-_.]idx\d[-_.][a-z]+(?:\.gz)?"
)


def read_idx(path: PathLike) -> NDArray[Any]:
    """Read the array in one IDX file, gzipped or not.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "labels").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 9]))
    ...     read_idx(f"{folder}/labels")
    array([7, 9], dtype=uint8)
    """
    with reading(path):
        content = Path(path).read_bytes()
        if content.startswith(b"\x1f\x8b"):  # Browsers may unpack a file and keep its .gz name.
            content = gzip.decompress(content)
        if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _DTYPES:
            raise ValueError("does not start as an IDX file does; download it again")
        dtype, n_axes = np.dtype(_DTYPES[content[2]]), content[3]
        shape = struct.unpack_from(f">{n_axes}I", content, 4)
        start = 4 + 4 * n_axes
        expected = start + math.prod(shape) * dtype.itemsize
        if len(content) != expected:
            raise ValueError(
                f"is truncated or damaged: it has {len(content)} bytes where its header "
                f"promises {expected}; download it again"
            )
        values = np.frombuffer(content, dtype, offset=start)
        return values.reshape(shape).astype(dtype.newbyteorder("="))


def _files_in(folder: Path) -> dict[Path, re.Match[str]]:
    matches = {file: _FILE_NAME.fullmatch(file.name) for file in sorted(folder.iterdir())}
    return {file: match for file, match in matches.items() if match and file.is_file()}


def is_idx(path: Path) -> bool:
    return bool(_files_in(path) if path.is_dir() else _FILE_NAME.fullmatch(path.name))


def load_idx(path: PathLike) -> Dataset:
    """Read MNIST-style images and labels, such as ``train-images-idx3-ubyte.gz``.

    Parameters
    ----------
    path : path
        The folder, or any one of the files; the others are found beside it. Without ``t10k`` or
        ``test`` files, a seeded fifth of the rows becomes the test rows.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> load_idx("/usr/share/datasets/fashion-mnist").X_train.shape  # doctest: +SKIP
    (60000, 784)
    """
    path = Path(path)
    with reading(path):
        path.stat()
        folder = path if path.is_dir() else path.parent
        found = _files_in(folder)
        families = {match["family"] for file, match in found.items() if path in (folder, file)}
        if not families:
            raise ValueError("no IDX file here is named like train-images-idx3-ubyte")
        if len(families) > 1:
            raise ValueError("holds several sets of IDX files; name one file of the set to read")
        (family,) = families
        parts: dict[str, dict[str, Path]] = {}
        for file, match in found.items():
            if match["family"] == family:
                part = "test" if match["part"] in ("t10k", "test") else "train"
                files = parts.setdefault(part, {})
                if file == path or match["kind"] not in files:
                    files[match["kind"]] = file
        name = family.strip("-_.") or folder.resolve().name
        if len(parts) == 1:
            return split_rows(name, *_read_pair(*parts.values()))
        return from_parts(name, _read_pair(parts["train"]), _read_pair(parts["test"]))


def _read_pair(files: dict[str, Path]) -> tuple[NDArray[Any], NDArray[Any]]:
    for kind, other in (("images", "labels"), ("labels", "images")):
        if kind not in files:
            raise ValueError(f"the {kind} file that goes with {files[other].name} is missing")
    return read_idx(files["images"]), read_idx(files["labels"])
