"""Saved estimators. The files in pickles/ were written by earlier releases: never remake them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import knnkern
from tests.test_estimators import NAMES, answer

# What pickles/format_1/ was fitted on, with scikit-learn's default parameters but for these.
STORED_ROWS = np.array([[0.0], [0.3], [0.7], [1.2], [1.8], [2.5], [3.3], [4.2]])
STORED_Y = [0, 0, 1, 0, 1, 1, 2, 2]
STORED_PARAMS = {"LocalOutlierFactor": {"n_neighbors": 3, "novelty": True}}

ROWS = np.random.default_rng(0).normal(size=(400, 20))
LABELS = np.arange(400) % 3


@pytest.mark.parametrize("name", NAMES)
def test_format_1_opens(name):
    path = Path(__file__).parent / "pickles" / "format_1" / f"{name}.pickle"
    stored = pickle.loads(path.read_bytes())
    params = STORED_PARAMS.get(name, {})
    assert repr(stored) == repr(getattr(knnkern, name)(**params))
    fresh = getattr(neighbors, name)(**params).fit(STORED_ROWS, STORED_Y)
    assert_allclose(answer(stored, STORED_ROWS + 0.01), answer(fresh, STORED_ROWS + 0.01))
    assert len(stored._index()) == len(STORED_ROWS)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("knnkern.estimators._base.PICKLE_FORMAT", 99)
        saved = pickle.dumps(knnkern.NearestNeighbors().fit(ROWS))
    with pytest.raises(ValueError, match=r"format 99.*format 1; upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("rows", [ROWS, np.abs(ROWS * 40).round()], ids=["floats", "bytes"])
def test_the_rows_are_stored_once_and_are_the_models_own(rows):
    given = rows.copy()
    model = knnkern.NearestNeighbors().fit(given)
    expected = model.kneighbors(rows)
    given[:] = 0
    saved = pickle.dumps(model)
    assert len(saved) < 1.1 * rows.nbytes
    for same in (model, pickle.loads(saved), model.set_params(n_jobs=1)):
        assert_array_equal(same.kneighbors(rows), expected)
        # Other scikit-learn tools compute with this attribute, and bytes would wrap around.
        assert_array_equal(same._fit_X, rows, strict=True)


def test_parameters_set_after_fitting_do_not_change_the_saved_metric():
    model = knnkern.NearestNeighbors(p=1).fit(ROWS).set_params(p=2)
    expected = knnkern.search(ROWS, ROWS, 5, metric="manhattan")
    assert_array_equal(pickle.loads(pickle.dumps(model)).kneighbors(ROWS), expected)


def test_joblib_file_opens_mapped_on_another_instruction_set(tmp_path):
    model = knnkern.KNeighborsClassifier(weights="distance").fit(ROWS, LABELS)
    joblib.dump((model, ROWS + 0.5, model.predict_proba(ROWS + 0.5)), tmp_path / "model")
    code = """
import joblib, sys
model, queries, expected = joblib.load(sys.argv[1], mmap_mode="r")
print((model.predict_proba(queries) == expected).all())
"""
    command = [sys.executable, "-c", code, tmp_path / "model"]
    output = subprocess.check_output(command, env=os.environ | {"KNNKERN_ISA": "portable"})
    assert output.strip() == b"True"
