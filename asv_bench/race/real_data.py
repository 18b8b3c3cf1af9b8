"""Public data sets, each as a pool of queries and a pool of rows."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asv_bench.benchmarks.synthetic import Matrix

CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "knnkern-race"
FASHION_MNIST = Path(os.environ.get("KNNKERN_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
# The ONNX export of sentence-transformers/all-MiniLM-L6-v2.
SENTENCE_MODEL = "Xenova/all-MiniLM-L6-v2"
N_SENTENCES = 3000


def _archive(name: str, *keys: str) -> list[Matrix]:
    if "KNNKERN_DATA" not in os.environ:
        raise FileNotFoundError(f"set KNNKERN_DATA to the folder that holds {name}")
    with np.load(Path(os.environ["KNNKERN_DATA"], name)) as archive:
        return [array.reshape(len(array), -1) for array in map(archive.get, keys)]


def _cifar() -> Matrix:
    return np.vstack(_archive("cifar10_cs231n.npz", "X_test", "X_train"))


@functools.cache
def _fashion() -> Matrix:
    from knnkern.datasets import load_idx

    images = load_idx(FASHION_MNIST.resolve(strict=True))
    return np.vstack([images.X_test, images.X_train]).reshape(-1, 784)


def _fashion_standardised() -> Matrix:
    from sklearn.preprocessing import StandardScaler

    rows = _fashion().astype(np.float32)
    return StandardScaler(copy=False).fit(rows[-60_000:]).transform(rows)


def _breast_cancer() -> Matrix:
    from sklearn.datasets import load_breast_cancer

    return load_breast_cancer().data


def _embed_sentences() -> Matrix:
    """Embed sentences of the Python language reference, which every interpreter carries."""
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"[^.:;]{15,300}[.:;]", text)))
    chosen = np.random.default_rng(0).choice(sentences, N_SENTENCES, replace=False)
    settings = Tokenizer.from_pretrained(SENTENCE_MODEL)
    settings.padding = None
    tokenizer = settings.compile()
    model = InferenceSession(hf_hub_download(SENTENCE_MODEL, "onnx/model.onnx"))
    vectors = []
    for sentence in chosen:
        ids = np.array([tokenizer.encode(str(sentence)).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vectors.append(model.run(None, feed)[0][0].mean(axis=0))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _sentences() -> Matrix:
    path = CACHE / "sentences.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, _embed_sentences())
    return np.load(path)


class Pool(NamedTuple):
    """`read` returns the queries and then the rows as one array."""

    read: Callable[[], Matrix]
    n_queries: int
    n_rows: int
    n_features: int


POOLS = {
    "cifar": Pool(_cifar, 500, 5000, 3072),
    "cifar_scaled": Pool(lambda: _cifar() / 255 - _cifar().mean(axis=0) / 255, 500, 5000, 3072),
    "fashion": Pool(_fashion, 10_000, 60_000, 784),
    "fashion_standardised": Pool(_fashion_standardised, 10_000, 60_000, 784),
    "sift": Pool(lambda: _archive("sift10k.npz", "base")[0], 1000, 9000, 128),
    "letter": Pool(lambda: _archive("letter.npz", "X")[0], 4000, 16_000, 16),
    "breast_cancer": Pool(_breast_cancer, 169, 400, 30),
    "sentences": Pool(_sentences, 500, N_SENTENCES - 500, 384),
}


@functools.cache
def read_pool(name: str) -> tuple[Matrix, Matrix]:
    pool = POOLS[name]
    rows = pool.read()
    return rows[: pool.n_queries], rows[pool.n_queries :]
