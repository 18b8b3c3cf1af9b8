"""A corner of the distance matrix, and the images behind it."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import knnkern
from knnkern.datasets import Dataset
from knnkern.study.plan import Study, head
from knnkern.study.timing import Record

_QUERIES, _ROWS = 100, 150
_SHOWN, _NEIGHBOURS = 6, 5
_CHANNELS = (1, 3, 4)
_THUMBNAIL_SIDE = 96


def _corner(study: Study) -> Dataset:
    return head(study.sample, _ROWS, _QUERIES)


def corner_matrix(study: Study) -> NDArray[np.float64]:
    corner = _corner(study)
    return knnkern.pairwise_distances(corner.X_test, corner.X_train)


def measure_matrix(study: Study) -> Record:
    corner, matrix = _corner(study), corner_matrix(study)
    same_class = corner.y_test[:, None] == corner.y_train
    by_query, by_row = matrix.mean(axis=1), matrix.mean(axis=0)
    comparable = same_class.any() and matrix[~same_class].any()
    record: Record = {
        "shape": matrix.shape,
        "same_class_ratio": (
            float(matrix[same_class].mean() / matrix[~same_class].mean()) if comparable else None
        ),
        "brightest_ratio": float(by_query.max() / by_query.mean()) if matrix.any() else 1.0,
        "images": None,
    }
    if _as_image(corner.X_train[0], corner.sample_shape) is not None:
        k = min(_NEIGHBOURS, len(study.data.X_train))
        _, neighbours = knnkern.search(study.data.X_test[:_SHOWN], study.data.X_train, k)
        record["images"] = {
            "brightest_test_rows": (-by_query).argsort()[:_SHOWN].tolist(),
            "brightest_train_rows": (-by_row).argsort()[:_SHOWN].tolist(),
            "neighbours": neighbours.tolist(),
        }
    return record


def _as_image(row: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any] | None:
    """The row as (height, width) or (height, width, channels); None if it is no image."""
    image = row.reshape(shape)
    if image.ndim == 3 and shape[2] not in _CHANNELS:
        image = image.transpose(1, 2, 0)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[:, :, 0]
    is_image = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in _CHANNELS)
    return image if is_image and min(image.shape[:2]) > 1 else None


def thumbnail(data: Dataset, row: NDArray[Any]) -> bytes:
    """The row as a PNG. Values that are not bytes are stretched from black to white."""
    if row.dtype != np.uint8:
        reference = data.X_train[:_ROWS]
        row = np.interp(row, (reference.min(), reference.max()), (0, 255)).astype(np.uint8)
    image = Image.fromarray(np.asarray(_as_image(row, data.sample_shape)))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()
