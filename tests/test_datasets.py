"""The readers of CIFAR-10, IDX and .npz files, on small files written here."""

import gzip
import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

from knnkern import datasets
from knnkern.datasets import DataFileError

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
LABELS = RNG.integers(10, size=12, dtype=np.uint8)
NAMES = [f"class{number}" for number in range(10)]
BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
FASHION = Path("/usr/share/datasets/fashion-mnist")


def python2_pickle(planes, labels):
    """A batch as Python 2 pickled the published ones: text and bytes are both byte strings."""
    return b"".join(
        [
            b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n",
            b"K\x00\x85U\x01b\x87R(K\x01K%cM\x00\x0c\x86" % len(planes),
            b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + struct.pack("<I", planes.size) + planes.tobytes() + b"tb",
            b"U\x06labels](" + b"".join(b"K%c" % label for label in labels) + b"eu.",
        ]
    )


def write_cifar(root, edition):
    """`edition` is "bin", "python2", or a pickle protocol."""
    folder = root / f"cifar-10-batches-{'bin' if edition == 'bin' else 'py'}"
    folder.mkdir()
    all_planes = IMAGES.transpose(0, 3, 1, 2).reshape(6, 2, -1)
    for name, planes, labels in zip(BATCHES, all_planes, LABELS.reshape(6, 2), strict=True):
        if edition == "bin":
            (folder / f"{name}.bin").write_bytes(np.column_stack([labels, planes]).tobytes())
        elif edition == "python2":
            (folder / name).write_bytes(python2_pickle(planes, labels.tolist()))
        else:
            batch = {"data": planes, "labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, edition))
    if edition == "bin":
        (folder / "batches.meta.txt").write_text("\n".join(NAMES) + "\n\n")
    else:
        (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}))
    return folder


def pack(folder):
    path = folder.parent / "cifar-10.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def idx_bytes(array, code=8):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, compress=bytes, suffix="-ubyte", family=""):
    for part, rows in (("train", slice(10)), ("t10k", slice(10, None))):
        for kind, array in (
            ("images-idx3", IMAGES[rows, :4, :4, 0]),
            ("labels-idx1", LABELS[rows]),
        ):
            (folder / f"{family}{part}-{kind}{suffix}").write_bytes(compress(idx_bytes(array)))
    return folder / f"{family}train-images-idx3{suffix}"


def write_npz(folder, save=np.savez, **changes):
    parts = {"X_train": IMAGES[:10, :4, :4], "y_train": LABELS[:10]}
    parts |= {"X_test": IMAGES[10:, :4, :4], "y_test": LABELS[10:]}
    save(folder / "data.npz", **(parts | changes))
    return folder / "data.npz"


def assert_holds(dataset, images):
    assert dataset.sample_shape == images.shape[1:]
    assert dataset.X_train.dtype == np.uint8
    np.testing.assert_array_equal(dataset.X_train, images[:10].reshape(10, -1))
    np.testing.assert_array_equal(dataset.X_test, images[10:].reshape(2, -1))
    np.testing.assert_array_equal(np.append(dataset.y_train, dataset.y_test), LABELS)


@pytest.mark.parametrize("edition", ["bin", "python2", 2, 4, 5])
def test_cifar_from_a_folder_its_parent_a_batch_or_an_archive(tmp_path, edition):
    folder = write_cifar(tmp_path, edition)
    for path in (folder, tmp_path, next(folder.glob("test_batch*")), pack(folder)):
        dataset = datasets.load(path)
        assert_holds(dataset, IMAGES)
        assert dataset.class_names == tuple(NAMES)


@pytest.mark.parametrize("name", ["data_batch_3.bin", "test_batch.bin"])
def test_a_missing_cifar_batch_is_named(tmp_path, name):
    (write_cifar(tmp_path, "bin") / name).unlink()
    with pytest.raises(DataFileError, match=f"{name} is missing"):
        datasets.load(tmp_path)


def test_a_pickle_cannot_call_anything(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (write_cifar(tmp_path, 4) / "data_batch_2").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(DataFileError, match=r"data_batch_2: .*mkdir.*only NumPy arrays"):
        datasets.load(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("compress", "suffix"), [(bytes, "-ubyte"), (gzip.compress, "-ubyte.gz"), (bytes, "-ubyte.gz")]
)
def test_idx_from_a_folder_or_one_file(tmp_path, compress, suffix):
    file = write_idx(tmp_path, compress, suffix)
    for path in (tmp_path, file):
        assert_holds(datasets.load(path), IMAGES[:, :4, :4, 0])


def test_idx_families_are_kept_apart(tmp_path):
    write_idx(tmp_path, family="emnist-digits-")
    letters = write_idx(tmp_path, family="emnist-letters-")
    assert datasets.load(letters).name == "emnist-letters"
    with pytest.raises(DataFileError, match="several sets"):
        datasets.load(tmp_path)


def test_idx_with_files_missing(tmp_path):
    write_idx(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(DataFileError, match="labels file that goes with t10k-images"):
        datasets.load(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte").unlink()
    assert datasets.load(tmp_path).X_test.shape == (2, 16)


def test_idx_floats_are_big_endian(tmp_path):
    (tmp_path / "floats").write_bytes(idx_bytes(np.array([[1.5, -2]], ">f4"), code=0x0D))
    assert datasets.read_idx(tmp_path / "floats").tolist() == [[1.5, -2]]


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist():
    fashion = datasets.load(FASHION)
    assert (fashion.X_train.shape, fashion.X_test.shape) == ((60000, 784), (10000, 784))
    assert np.bincount(fashion.y_test).tolist() == [1000] * 10


def test_npz_as_keras_saves_it(tmp_path):
    train = {"x_train": np.asfortranarray(IMAGES[:10]), "y_train": LABELS[:10, None]}
    np.savez(tmp_path / "k.npz", **train, x_test=IMAGES[10:], y_test=LABELS[10:].astype(float))
    assert_holds(datasets.load(tmp_path / "k.npz"), IMAGES)


def test_x_and_y_are_split_by_a_fixed_seed(tmp_path):
    np.savez(tmp_path / "xy.npz", X=np.arange(10)[:, None], y=np.arange(10).astype("S"))
    dataset = datasets.load(tmp_path / "xy.npz")
    assert dataset.y_test.tolist() == ["2", "8"]
    assert sorted(np.append(dataset.X_train, dataset.X_test)) == list(range(10))
    np.testing.assert_array_equal(dataset.X_train.ravel(), dataset.y_train.astype(int))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": LABELS}, "10 rows but y_train has shape"),
        ({"y_train": np.eye(10)}, "one label a row"),
        ({"y_test": [0.5, np.nan]}, "y_test must hold classes"),
        ({"y_test": ["a", "b"]}, "text and the other numbers"),
        ({"y_test": np.array(["a", "b"], object)}, "Python objects"),
        ({"X_test": np.ones((2, 5))}, "test samples"),
        ({"X_test": np.ones((0, 4, 4, 3))}, "at least one row"),
        ({"X_test": np.full((2, 4, 4, 3), np.nan)}, "row 0 of X_test.*NaN"),
    ],
)
def test_wrong_arrays_are_named(tmp_path, changes, message):
    with pytest.raises(DataFileError, match=f"data.npz: .*{message}"):
        datasets.load(write_npz(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("page.npz", "truncated or damaged"),
        ("page.tar.gz", "not a tar archive"),
        ("page.html", "is not a .npz file"),
        ("page.xlsx", "save the sheet as CSV"),
    ],
)
def test_wrong_and_missing_files(tmp_path, name, message):
    with pytest.raises(DataFileError, match=f"{name}: No such file"):
        datasets.load(tmp_path / name)
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(DataFileError, match=f"{name}: .*{message}"):
        datasets.load(tmp_path / name)


def test_other_keys_are_listed(tmp_path):
    np.savez(tmp_path / "sift.npz", base=np.eye(2))
    with pytest.raises(DataFileError, match="holds 'base'; save X_train"):
        datasets.load(tmp_path / "sift.npz")


def test_a_subset_is_the_first_rows_unless_they_are_grouped_by_label(tmp_path):
    rows = np.arange(100)[:, None]
    path = write_npz(tmp_path, X_train=rows, y_train=rows // 25, X_test=rows, y_test=rows % 4)
    dataset = datasets.load(path)
    subset = dataset.subset(20, 3)
    assert set(subset.y_train) == {0, 1, 2, 3}
    np.testing.assert_array_equal(subset.X_train.ravel() // 25, subset.y_train)
    assert subset.X_test.ravel().tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="from 1 to 100, the number of test rows"):
        dataset.subset(n_test=101)


def test_standardizing_learns_from_the_training_rows_alone(tmp_path):
    path = write_npz(tmp_path, X_train=[[0, 5], [4, 5]] * 5, X_test=[[8, 5], [2, 6]])
    assert datasets.load(path).standardized().X_test.tolist() == [[3, 0], [0, 1]]


def write_csv(folder):
    (folder / "t.csv").write_text('a;b;label\n1,5;"2";x\n3;1.200,5;"y;z"\n5;6;x\n7;8;y\n')
    return folder / "t.csv"


# Each writes a good data set, and gives the file to damage and whether it has a checksum.
FUZZ_TARGETS = {
    "npz": lambda folder: (write_npz(folder), True),
    "compressed npz": lambda folder: (write_npz(folder, np.savez_compressed), True),
    "idx": lambda folder: (write_idx(folder), False),
    "gzipped idx": lambda folder: (write_idx(folder, gzip.compress), True),
    "cifar archive": lambda folder: (pack(write_cifar(folder, "bin")), True),
    "cifar binary": lambda folder: (write_cifar(folder, "bin") / "test_batch.bin", False),
    "cifar python2": lambda folder: (write_cifar(folder, "python2") / "test_batch", False),
    "cifar protocol 5": lambda folder: (write_cifar(folder, 5) / "test_batch", False),
    "csv": lambda folder: (write_csv(folder), False),
}


@pytest.mark.parametrize("target", FUZZ_TARGETS)
def test_damaged_files_give_one_line_or_the_right_data(tmp_path, target):
    path, has_checksum = FUZZ_TARGETS[target](tmp_path)
    label = "label" if target == "csv" else None
    content, original = path.read_bytes(), datasets.load(path, label)
    rng = np.random.default_rng(1)
    messages = []
    for trial in range(int(os.environ.get("KNNKERN_FUZZ_FILES", 150))):
        # Structure sits at both ends of a file, so aim most of the damage there.
        place = rng.integers(len(content)) if trial % 4 < 2 else rng.integers(-150, 150)
        place %= len(content)
        rest = b"" if trial % 3 == 0 else rng.bytes(1) + content[place + 1 :]
        path.write_bytes(content[:place] + rest)
        try:
            damaged = datasets.load(path, label)
        except DataFileError as error:
            messages.append(str(error))
            continue
        assert rest or target == "csv", f"a truncation at byte {place} went unnoticed"
        if has_checksum:
            for part in ("X_train", "y_train", "X_test", "y_test"):
                np.testing.assert_array_equal(getattr(damaged, part), getattr(original, part))
    assert len(messages) > 30
    assert all(str(tmp_path) in line and len(line.splitlines()) == 1 for line in messages)
