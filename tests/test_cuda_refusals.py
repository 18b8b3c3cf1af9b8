"""What device="cuda" does before it needs a GPU."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import knnkern
from tests import oracle
from tests.routes import assert_same

DATA = np.random.default_rng(0).normal(size=(20, 3))


def pretend_torch(monkeypatch, built_for="13.0", available=True, capability=(9, 0)):
    cuda = SimpleNamespace(
        is_available=lambda: available,
        get_device_name=lambda: "Tesla T4",
        get_device_capability=lambda: capability,
    )
    torch = SimpleNamespace(__version__="2.11", version=SimpleNamespace(cuda=built_for), cuda=cuda)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace())


@pytest.mark.parametrize("missing", ["torch", "triton"])
def test_a_missing_extra_is_named(monkeypatch, missing):
    pretend_torch(monkeypatch)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=r"pip install 'knnkern\[cuda\]'"):
        knnkern.Index(DATA, device="cuda")
    with pytest.raises(ImportError, match=r"pip install 'knnkern\[cuda\]'"):
        knnkern.search(DATA, DATA, 1, device="cuda")


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"available": False}, "finds none"),
        ({"built_for": None}, "CUDA build"),
        ({"capability": (7, 5)}, "capability 8.0.*Tesla T4"),
    ],
)
def test_a_missing_or_old_gpu_is_named(monkeypatch, machine, words):
    pretend_torch(monkeypatch, **machine)
    with pytest.raises(RuntimeError, match=words):
        knnkern.Index(DATA, device="cuda")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "chebyshev"}, "metric='chebyshev'"),
        ({"metric": "hamming"}, "metric='hamming'"),
        ({"metric": "hamming_bits"}, "metric='hamming_bits'"),
        ({"metric": "minkowski", "p": 3}, "p=3"),
        ({"algorithm": "kd_tree"}, "kd_tree"),
    ],
)
def test_what_the_gpu_lacks_is_named(options, words):
    with pytest.raises(ValueError, match=f"does not support .*{words}"):
        knnkern.Index(DATA, device="cuda", **options)


def test_a_stored_gpu_index_opens_without_a_gpu_and_loses_nothing(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    index = knnkern.Index(DATA)
    index.remove([0])
    index.save(tmp_path / "cpu.knn")
    waiting = pickle.loads(pickle.dumps(knnkern.Index.load(tmp_path / "cpu.knn", device="cuda")))
    with pytest.raises(ImportError, match="device='cuda' needs"):
        waiting.search(DATA, 1)
    for call, words in [
        (lambda: waiting.add(DATA), "add"),
        (lambda: waiting.remove([1]), "remove"),
        (lambda: waiting.search_radius(DATA, 1), "search_radius"),
    ]:
        with pytest.raises(ValueError, match=f"does not support {words}"):
            call()
    waiting.save(tmp_path / "cuda.knn")
    distances, indices = oracle.search(DATA, DATA[1:], 3)
    back = knnkern.Index.load(tmp_path / "cuda.knn", device="cpu")
    assert_same(back.search(DATA, 3), (distances, indices + 1))


def test_an_array_on_a_gpu_is_not_moved_to_the_cpu_unasked():
    with pytest.raises(TypeError, match="data is on a GPU"):
        knnkern.Index(SimpleNamespace(__dlpack_device__=lambda: (2, 0)))


def test_importing_knnkern_loads_neither_torch_nor_triton():
    code = "import sys, knnkern; sys.exit(bool({'torch', 'triton'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)
