"""The study's measurements, against the oracle and the published results."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knnkern import datasets
from knnkern.datasets.dataset import from_parts, split_rows
from knnkern.loops import RUNGS
from knnkern.study import accuracy, formats, ladder, limits, methods, pictures, plan, scaling

# Time never cuts the work short, so that the results are the same on any machine.
UNHURRIED = plan.FULL._replace(point_seconds=1e6)


def small_study(n_rows=50, **options):
    rng = np.random.default_rng(0)
    dataset = split_rows("small", rng.normal(size=(n_rows, 6)), rng.integers(3, size=n_rows))
    return plan.plan_study(dataset, **options)


@pytest.fixture
def cifar_study(data_dir, monkeypatch):
    monkeypatch.setattr(plan, "FULL", UNHURRIED)
    return plan.plan_study(datasets.load(data_dir / "cifar10_cs231n.npz"))


def test_cifar_cross_validation_and_iris_reproduce_the_published_results(cifar_study):
    curves = accuracy.measure_k(cifar_study)
    assert curves["data"]["best_k"] == 10
    assert curves["data"]["fold_accuracy"][4] == pytest.approx([0.265, 0.296, 0.276, 0.284, 0.28])
    assert curves["data"]["test_accuracy"] == 141 / 500
    assert curves["data"]["training_accuracy"][0] == 1
    assert curves["iris"]["best_k"] == 13
    assert max(curves["iris"]["validation_accuracy"]) == pytest.approx(0.98)


def test_cifar_metrics_reproduce_the_published_results(cifar_study):
    measured = accuracy.measure_metrics(cifar_study)
    correct = [round(500 * measured["accuracy"][title]) for title in ("L2", "L1", "Cosine")]
    assert correct == [141, 139, 138]
    assert (measured["norm_example"]["L1"], measured["norm_example"]["L2"]) == ([1, 1], [0.5, 1])


def test_the_table_counts_right_labels_and_catches_a_wrong_rung(monkeypatch):
    right = methods.methods()
    always_l1 = right["engine"]._replace(rung=lambda q, x, _: cdist(q, x, "cityblock"))
    monkeypatch.setattr(ladder, "methods", lambda: right | {"always_l1": always_l1})
    monkeypatch.setattr(ladder, "compile_loops", lambda _: None)
    study = small_study(quick=True, k=5)
    rungs = ladder.measure_ladder(study)["rungs"]
    data = study.data
    for title, metric in (("L2", "euclidean"), ("L1", "cityblock")):
        nearest = cdist(data.X_test, data.X_train, metric).argsort(axis=1)[:, :5]
        hits = [np.bincount(data.y_train[row]).argmax() for row in nearest] == data.y_test
        for name in [*RUNGS, "engine_search"]:
            row = rungs[title][name]
            assert row["correct"] == hits[: row["test"]["queries"]].sum()
            assert row["agreeing"] == row["checked"] > 0
            assert sum(row["stages"].values()) == pytest.approx(row["test"]["seconds"])
    assert rungs["L2"]["always_l1"]["agreeing"] < rungs["L2"]["always_l1"]["checked"]


@pytest.mark.parametrize(
    ("indices", "agrees"),
    [([3, 1, 2], 1), ([3, 2, 1], 1), ([1, 3, 2], 0), ([3, 1, 1], 0), ([3, 1, 0], 0)],
)
def test_agreement_allows_only_ties_to_swap(indices, agrees):
    assert ladder.count_agreeing(np.array([indices]), np.array([[2 + 1e-9, 2, 2, 1]])) == agrees


def test_the_expansion_fails_far_from_the_origin_and_the_engine_does_not():
    measured = accuracy.measure_rounding(small_study())
    wrong, first = measured["wrong"], measured["first_wrong_offset"]
    assert 1 < first["float32"] < first["float64"]
    assert wrong["float32"][-1] == wrong["float64"][-1] == 1
    assert wrong["engine"] == [0] * len(measured["offsets"])


def test_irrelevant_columns_hurt_iris():
    scores = accuracy.measure_noise(small_study())["iris"]["accuracy"]
    assert scores[0] > 0.95 > 0.8 > scores[-1]


def test_memory_shows_the_matrix_and_the_fused_search_without_it(monkeypatch):
    monkeypatch.setattr(plan, "FULL", UNHURRIED)
    memory = limits.measure_memory(small_study(5000))
    matrix_bytes = 1000 * 4000 * 8
    assert memory["numpy_no_loops"]["test_peak"] >= matrix_bytes
    assert 1000 * 10 * 16 <= memory["engine_search"]["test_peak"] < matrix_bytes / 2
    assert memory["engine_search"]["stored"] >= memory["loaded"] == 4000 * 6 * 8


def test_large_data_is_cut_to_the_budget_unless_rows_are_asked_for(monkeypatch):
    monkeypatch.setattr(plan, "FULL", plan.FULL._replace(train_cells=120))
    assert small_study().data.X_train.shape == (20, 6)
    assert small_study().facts["cut_for_time"]
    assert not small_study(n_train=30).facts["cut_for_time"]
    assert small_study(n_train=30).data.X_train.shape == (30, 6)


@pytest.mark.parametrize(
    ("spreads", "dominant"), [([1, 1, 9], "2"), ([1, 1.3], None), ([1, 0], None), ([0, 0], None)]
)
def test_a_dominant_column_is_noticed(spreads, dominant):
    rows = np.resize([-1.0, 1.0], 20)[:, None] * spreads
    part = (rows, np.arange(20) % 2)
    found = plan.plan_study(from_parts("table", part, part)).facts["dominant_column"]
    assert (found and found["name"]) == dominant


@pytest.mark.parametrize(
    ("shape", "is_image"),
    [((4, 6), True), ((4, 6, 1), True), ((3, 5, 6), True), ((24,), False), ((1, 24), False)],
)
def test_images_are_shown_in_any_layout(shape, is_image):
    samples = np.random.default_rng(0).normal(size=(20, *shape))
    study = plan.plan_study(split_rows("images", samples, np.arange(20) % 2))
    assert bool(pictures.measure_matrix(study)["images"]) == is_image
    if is_image:
        assert pictures.thumbnail(study.data, study.data.X_test[0]).startswith(b"\x89PNG")


def test_fitted_exponent():
    assert scaling.fit_exponent([1, 2, 8], [3, 12, 192]) == pytest.approx(2)
    assert scaling.fit_exponent([1], [3]) is None


@pytest.mark.parametrize(
    ("seconds", "text"), [(2.5e-7, "0.25 µs"), (0.012345, "12.3 ms"), (90, "90 s"), (9000, "2.5 h")]
)
def test_durations(seconds, text):
    assert formats.duration(seconds) == text


def test_batched_rungs_are_never_scaled_from_a_handful_of_queries():
    data = small_study(1000).data
    timed = {}
    for name in ("numpy_one_loop", "numpy_no_loops", "engine", "engine_search"):
        method = methods.methods()[name]
        model = method.train(data.X_train, "euclidean")
        timed[name] = methods.time_test(method, model, data, "euclidean", 1, seconds=0)[0]
    assert timed.pop("numpy_one_loop")["scaled"]
    assert [timing["queries"] for timing in timed.values()] == [128] * 3
