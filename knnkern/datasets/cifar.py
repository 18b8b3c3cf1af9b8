"""CIFAR-10's binary and Python editions, packed or unpacked."""

import io
import pickle
import re
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern.datasets.dataset import Dataset, PathLike, as_text, from_parts, reading

_MEMBER = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin)?|batches\.meta(\.txt)?")
_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PIXELS = 3 * 32 * 32
_N_CLASSES = 10


def is_cifar10(path: Path) -> bool:
    if path.is_dir():
        return bool(_batch_files(path))
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES) or bool(_MEMBER.fullmatch(path.name))


def load_cifar10(path: PathLike) -> Dataset:
    """Read CIFAR-10 in its binary or its Python edition.

    Parameters
    ----------
    path : path
        The archive as downloaded, the folder that it unpacks to, that folder's parent, or one of
        the batch files. Nothing is extracted to disk, and the Python edition's pickles may hold
        only plain values and NumPy arrays, so they cannot run code.

    Returns
    -------
    Dataset
        uint8 rows, each an image of shape (32, 32, 3), in the original order.

    Examples
    --------
    >>> load_cifar10("cifar-10-binary.tar.gz").X_train.shape  # doctest: +SKIP
    (50000, 3072)
    """
    path = Path(path)
    with reading(path):
        path.stat()
        if _MEMBER.fullmatch(path.name):
            path = path.parent
        members = _read_folder(path) if path.is_dir() else _read_archive(path)
        suffix = ".bin" if any(name.endswith(".bin") for name in members) else ""
        n_batches = sum(f"data_batch_{number}{suffix}" in members for number in range(1, 6))
        names = [f"data_batch_{number + 1}{suffix}" for number in range(max(1, n_batches))]
        batches = []
        for name in [*names, f"test_batch{suffix}"]:
            if name not in members:
                raise ValueError(f"is not all of CIFAR-10: {name} is missing")
            with reading(path / name):
                batches.append(_read_batch(members.pop(name), binary=bool(suffix)))
        *train, test = batches
        images, labels = (np.concatenate(arrays) for arrays in zip(*train, strict=True))
        return from_parts("CIFAR-10", (images, labels), test, _class_names(members))


def _batch_files(folder: Path) -> list[Path]:
    for place in [folder, *sorted(folder.glob("cifar-10-batches-*/"))]:
        if files := [file for file in place.iterdir() if _MEMBER.fullmatch(file.name)]:
            return files
    return []


def _read_folder(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in _batch_files(folder)}


def _read_archive(path: Path) -> dict[str, bytes]:
    members = {}
    if not tarfile.is_tarfile(path):
        raise ValueError("is not a tar archive, or is truncated; download it again")
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if _MEMBER.fullmatch(name) and (stream := archive.extractfile(member)):
                members[name] = stream.read()
        # The checksum is verified only at the end of the stream, which tarfile stops short of.
        while archive.fileobj and archive.fileobj.read(2**20):
            pass
    return members


def _read_batch(content: bytes, binary: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    if binary:
        if not content or len(content) % (1 + _PIXELS):
            raise ValueError(
                f"is truncated: {len(content)} bytes are not whole records of {1 + _PIXELS}; "
                "download it again"
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
        pixels, labels = records[:, 1:], records[:, 0]
    else:
        batch = _unpickle(content)
        if not batch.keys() >= {"data", "labels"}:
            raise ValueError("is not a CIFAR-10 batch: it lacks 'data' or 'labels'")
        pixels, labels = np.asarray(batch["data"]), np.asarray(batch["labels"])
    if pixels.shape != (labels.size, _PIXELS) or not np.isin(labels, range(_N_CLASSES)).all():
        raise ValueError("is not a CIFAR-10 batch of 32 x 32 colour images with labels 0 to 9")
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _class_names(members: dict[str, bytes]) -> list[str]:
    if "batches.meta.txt" in members:
        return members["batches.meta.txt"].decode().split()
    if "batches.meta" in members:
        return as_text(np.asarray(_unpickle(members["batches.meta"])["label_names"])).tolist()
    return []


def _unpickle(content: bytes) -> dict[str, Any]:
    loaded = _ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()
    return {_as_str(key): value for key, value in loaded.items()}


def _as_str(text: str | bytes) -> str:
    return text.decode() if isinstance(text, bytes) else text


class _PickledDtype:
    """Stands in for np.dtype, which trusts the flags in a pickle."""

    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.code = _as_str(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = _as_str(state[1]) + self.code


class _PickledArray:
    """Stands in for np.ndarray, so that the bytes reach only frombuffer, which refuses objects."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.arguments = (content, dtype, shape, "F" if fortran else "C")

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        content, dtype, shape, order = self.arguments
        return np.frombuffer(content, dtype.code).reshape(shape, order=order)


# The C unpickler sizes a table by a number in the file, so one damaged byte can take gigabytes.
class _ArrayUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            if name in ("ndarray", "_reconstruct", "_frombuffer"):
                return _PickledArray
            if name == "dtype":
                return _PickledDtype
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 spells bytes.
            return lambda text, _: text.encode("latin-1")
        raise ValueError(
            f"is not a CIFAR-10 batch: it asks for {f'{module}.{name}'[:80]!r}, "
            "and only NumPy arrays are unpickled"
        )
