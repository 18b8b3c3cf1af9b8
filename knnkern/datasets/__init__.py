"""Read labelled data that you have downloaded: CIFAR-10, IDX files, ``.npz`` and CSV.

Nothing here uses the network. A file that cannot be read raises `DataFileError`.
"""

from collections.abc import Sequence
from pathlib import Path

from knnkern.datasets.cifar import is_cifar10, load_cifar10
from knnkern.datasets.dataset import DataFileError, Dataset, PathLike, reading, split_rows
from knnkern.datasets.idx import is_idx, load_idx, read_idx
from knnkern.datasets.npz import load_npz
from knnkern.datasets.table import load_csv

__all__ = [
    "DataFileError",
    "Dataset",
    "load",
    "load_cifar10",
    "load_csv",
    "load_digits",
    "load_idx",
    "load_npz",
    "read_idx",
]


def load(
    path: PathLike,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
) -> Dataset:
    """Read a data set in any of the supported formats.

    Parameters
    ----------
    path : path
        A ``.npz`` file; a CIFAR-10 archive or folder; a folder of IDX files, or one of them; or,
        with `label`, a CSV file.
    label, ignore, decimal
        For a CSV file; see `load_csv`.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/eye.npz", X=np.eye(10), y=np.arange(10) % 2)
    ...     load(f"{folder}/eye.npz").X_train.shape
    (8, 10)
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with reading(path):
        path.stat()
        if suffix in (".xlsx", ".xls", ".ods"):
            raise ValueError("is a workbook; save the sheet as CSV")
        if suffix == ".npz":
            reader = load_npz
        elif is_cifar10(path):
            reader = load_cifar10
        elif is_idx(path):
            reader = load_idx
        elif path.is_dir():
            raise ValueError("holds neither CIFAR-10 batches nor IDX files; name the data file")
        elif label is not None or suffix in (".csv", ".tsv"):
            return load_csv(path, label, ignore, decimal)
        else:
            raise ValueError(
                "is not a .npz file, a CIFAR-10 archive or an IDX file; "
                "if it is a table, name its label column"
            )
        if label is not None or ignore or decimal:
            raise ValueError("is not a table, so label, ignore and decimal do not apply")
    return reader(path)


def load_digits() -> Dataset:
    """The 8 x 8 handwritten digits that come with scikit-learn, split by a fixed seed.

    Examples
    --------
    >>> load_digits().X_train.shape
    (1437, 64)
    """
    from sklearn import datasets

    digits = datasets.load_digits()
    return split_rows("scikit-learn's digits", digits.images, digits.target)
