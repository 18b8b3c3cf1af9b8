import subprocess
import sys

import pytest

import knnkern
from knnkern import estimators


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_loads_nothing_heavy():
    heavy = "{'sklearn', 'numba', 'scipy', 'pandas', 'matplotlib', 'dask'}"
    assert run(f"import sys, knnkern; knnkern.course; print({heavy} & set(sys.modules))") == "set()"


def test_lazy_names_are_listed_and_load():
    assert {*estimators.__all__, "select_k"} <= set(dir(knnkern))
    for name in estimators.__all__:
        assert getattr(knnkern, name) is getattr(estimators, name)
    with pytest.raises(AttributeError, match="BallTree"):
        _ = knnkern.BallTree


@pytest.mark.parametrize("name", ["select_k", "KNeighborsClassifier"])
def test_missing_scikit_learn_gives_the_mend(name):
    code = f"""
import pydoc, sys
sys.modules["sklearn"] = None
import knnkern
pydoc.render_doc(knnkern)
try:
    from knnkern import {name}
except ImportError as error:
    print(error)
"""
    assert "pip install 'scikit-learn>=1.6'" in run(code)
