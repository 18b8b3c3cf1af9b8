"""The form in which every reader returns its data, and the error that they all raise."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern._engine.inputs import as_matrix, check_k
from knnkern._engine.validation import check_values

PathLike = str | os.PathLike[str]
SEED = 0
TEST_SHARE = 0.2


class DataFileError(ValueError):
    """A data file is missing, damaged or of the wrong kind. The message is one line."""


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong into one line that names the file."""
    try:
        yield
    except DataFileError:
        raise
    except Exception as error:  # Decompressors and parsers raise almost anything on damaged bytes.
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror
        elif isinstance(error, ModuleNotFoundError):
            cause = f"reading it needs {error.name}; install with: pip install 'knnkern[study]'"
        elif type(error) is ValueError or isinstance(error, MemoryError):
            cause = str(error) or "does not fit in memory"
        else:
            cause = f"is truncated or damaged; download or save it again ({error})"
        raise DataFileError(" ".join(f"{os.fspath(path)}: {cause}".splitlines())) from error


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test rows with their labels.

    Attributes
    ----------
    name : str
    X_train, X_test : ndarray of shape (rows, columns)
        One flattened sample a row, in the dtype of the file.
    y_train, y_test : ndarray of shape (rows,)
        The labels as stored: whole numbers or text.
    sample_shape : tuple of int
        The shape of one sample before it was flattened, such as ``(32, 32, 3)``.
    class_names : tuple of str
        The names of the labels 0, 1, ..., where the file gives them.
    column_names : tuple of str
        The headings of a table's columns.

    Examples
    --------
    >>> from knnkern.datasets import load_digits
    >>> digits = load_digits()
    >>> digits.X_test.shape, digits.sample_shape
    ((360, 64), (8, 8))
    """

    name: str
    X_train: NDArray[Any] = dataclasses.field(repr=False)
    y_train: NDArray[Any] = dataclasses.field(repr=False)
    X_test: NDArray[Any] = dataclasses.field(repr=False)
    y_test: NDArray[Any] = dataclasses.field(repr=False)
    sample_shape: tuple[int, ...]
    class_names: tuple[str, ...] = ()
    column_names: tuple[str, ...] = ()

    def subset(self, n_train: int | None = None, n_test: int | None = None) -> "Dataset":
        """Keep the first rows of each part, or all of them for None.

        A part that is grouped by label is first shuffled, with a fixed seed, since its first rows
        would hold only some of the classes.

        Examples
        --------
        >>> from knnkern.datasets import load_digits
        >>> load_digits().subset(100, 10).X_train.shape
        (100, 64)
        """
        train = _first_rows(self.y_train, n_train, "train")
        test = _first_rows(self.y_test, n_test, "test")
        return dataclasses.replace(
            self,
            X_train=self.X_train[train],
            y_train=self.y_train[train],
            X_test=self.X_test[test],
            y_test=self.y_test[test],
        )

    def standardized(self) -> "Dataset":
        """Give each column mean 0 and spread 1, as judged from the training rows alone.

        Examples
        --------
        >>> from knnkern.datasets import load_digits
        >>> print(load_digits().standardized().X_train[:, 20].std().round(6))
        1.0
        """
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        train = scaler.fit_transform(self.X_train.astype(np.float64, copy=False))
        test = scaler.transform(self.X_test.astype(np.float64, copy=False))
        return dataclasses.replace(self, X_train=train, X_test=test)


def _first_rows(labels: NDArray[Any], count: int | None, part: str) -> slice | NDArray[Any]:
    if count is not None:
        count = check_k(count, len(labels), part, f"{part} rows")
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    changes_if_shuffled = (len(labels) - 1) * (1 - shares @ shares)
    if np.count_nonzero(labels[1:] != labels[:-1]) < changes_if_shuffled / 2:
        return _shuffled(len(labels))[:count]
    return slice(count)


def _shuffled(n_rows: int) -> NDArray[Any]:
    # Unlike Generator's, RandomState's stream is the same in every NumPy release.
    return np.random.RandomState(SEED).permutation(n_rows)


def from_parts(
    name: str,
    train: tuple[NDArray[Any], NDArray[Any]],
    test: tuple[NDArray[Any], NDArray[Any]],
    class_names: Sequence[str] = (),
) -> Dataset:
    """Check and flatten the (samples, labels) of a file that comes split."""
    X_train, y_train = _checked(*train, "X_train", "y_train")
    X_test, y_test = _checked(*test, "X_test", "y_test")
    shape, test_shape = train[0].shape[1:], test[0].shape[1:]
    if shape != test_shape:
        raise ValueError(f"training samples have shape {shape}, but test samples {test_shape}")
    if (y_train.dtype.kind == "U") != (y_test.dtype.kind == "U"):
        raise ValueError("one of y_train and y_test holds text and the other numbers")
    return Dataset(name, X_train, y_train, X_test, y_test, shape, tuple(class_names))


def split_rows(
    name: str, samples: NDArray[Any], labels: NDArray[Any], class_names: Sequence[str] = ()
) -> Dataset:
    """Check and flatten the samples, and hold a seeded fifth of them out for testing."""
    X, y = _checked(samples, labels, "X", "y")
    if len(X) < 2:
        raise ValueError("has one row, which cannot be split into training and test rows")
    test, train = np.split(_shuffled(len(X)), [int(np.ceil(len(X) * TEST_SHARE))])
    return Dataset(
        name, X[train], y[train], X[test], y[test], samples.shape[1:], tuple(class_names)
    )


def _checked(
    samples: NDArray[Any], labels: NDArray[Any], name: str, labels_name: str
) -> tuple[NDArray[Any], NDArray[Any]]:
    if samples.ndim > 2:
        samples = samples.reshape(len(samples), int(np.prod(samples.shape[1:])))
    rows = as_matrix(samples, name)
    if rows.itemsize > 1:
        check_values(rows, name)
    if labels.shape not in ((len(rows),), (len(rows), 1)):
        raise ValueError(
            f"{name} has {len(rows)} rows but {labels_name} has shape {labels.shape}; "
            "give one label a row"
        )
    rows = np.ascontiguousarray(rows, rows.dtype.newbyteorder("="))
    return rows, _as_labels(labels.ravel(), labels_name)


def _as_labels(labels: NDArray[Any], name: str) -> NDArray[Any]:
    if labels.dtype.kind in "SU":
        return as_text(labels)
    if labels.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            whole = labels.astype(np.int64)
        if (whole == labels).all():
            return whole
    raise ValueError(f"{name} must hold classes, as whole numbers or text, with none missing")


def as_text(values: NDArray[Any]) -> NDArray[np.str_]:
    return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
