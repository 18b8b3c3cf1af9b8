"""NumPy's ``.npz`` archives."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern.datasets.dataset import Dataset, PathLike, as_text, from_parts, reading, split_rows


def load_npz(path: PathLike) -> Dataset:
    """Read a ``.npz`` file, without unpickling anything.

    Parameters
    ----------
    path : path
        It holds ``X_train``, ``y_train``, ``X_test`` and ``y_test``; or ``X`` and ``y``, of which
        a seeded fifth becomes the test rows. Case does not matter. An optional ``classes`` names
        the labels 0, 1, ...

    Returns
    -------
    Dataset

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/dots.npz", X=np.zeros((10, 4, 4)), y=["a", "b"] * 5)
    ...     load_npz(f"{folder}/dots.npz").X_test.shape
    (2, 16)
    """
    name = Path(path).name
    with reading(path), zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}

        def read(key: str) -> NDArray[Any]:
            with archive.open(members[key]) as stream:
                try:
                    array = np.lib.format.read_array(stream, allow_pickle=False)
                except ValueError as error:
                    raise ValueError(
                        f"{members[key]} is damaged, or holds Python objects; "
                        f"save it as numbers or with astype(str) ({error})"
                    ) from None
                if stream.read(1):  # Only a read to the end verifies the checksum.
                    raise ValueError(f"{members[key]} is damaged: it is longer than its shape")
                return array

        classes = as_text(read("classes")).ravel().tolist() if "classes" in members else []
        if members.keys() >= {"x_train", "y_train", "x_test", "y_test"}:
            train, test = (read("x_train"), read("y_train")), (read("x_test"), read("y_test"))
            return from_parts(name, train, test, classes)
        if members.keys() >= {"x", "y"}:
            return split_rows(name, read("x"), read("y"), classes)
        found = ", ".join(repr(member.removesuffix(".npy")) for member in archive.namelist()[:12])
        raise ValueError(
            f"holds {found or 'no arrays'}; save X_train, y_train, X_test and y_test, or X and y"
        )
