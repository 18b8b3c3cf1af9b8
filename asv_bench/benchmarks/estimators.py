"""The scikit-learn estimators, `select_k` and the course classes, on one thread."""

import importlib

import numpy as np

import knnkern

from .common import CpuTimed, K, generate
from .synthetic import labels

# Class -> the method that asks it about new rows.
ESTIMATORS = {
    "KNeighborsClassifier": "predict",
    "KNeighborsRegressor": "predict",
    "NearestNeighbors": "kneighbors",
    "KNeighborsTransformer": "transform",
    "RadiusNeighborsClassifier": "predict",
    "RadiusNeighborsRegressor": "predict",
    "RadiusNeighborsTransformer": "transform",
    "LocalOutlierFactor": "score_samples",
}


class Estimators(CpuTimed):
    params = (list(ESTIMATORS),)
    param_names = ("estimator",)

    def setup(self, estimator: str) -> None:
        self.data = generate("blobs", 0, 4000, 32)[1]
        self.labels = labels(len(self.data))
        options = {"radius": 1.8} if "Radius" in estimator else {"n_neighbors": K}
        if estimator == "LocalOutlierFactor":
            options["novelty"] = True
        self.model = getattr(knnkern, estimator)(n_jobs=1, **options)

    def time_fit_and_ask(self, estimator: str) -> None:
        getattr(self.model.fit(self.data, self.labels), ESTIMATORS[estimator])(self.data)


class Selection(CpuTimed):
    def setup(self) -> None:
        self.data = generate("blobs", 0, 3000, 64)[1]
        self.labels, self.select_k = labels(len(self.data)), knnkern.select_k

    def time_select_k(self) -> None:
        self.select_k(self.data, self.labels, np.arange(1, 31), n_threads=1)


class Course(CpuTimed):
    def setup(self) -> None:
        self.queries, self.data = generate("bytes", 500, 3000, 3072, "uint8")
        self.model = importlib.import_module("knnkern.course").KNearestNeighbor()

    def time_train_and_predict(self) -> None:
        self.model.train(self.data, labels(len(self.data)))
        self.model.predict(self.queries, K)
