"""The command line, from its arguments to the table and the report."""

import io
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import knnkern
from knnkern import _kernels, cli
from knnkern.study import ladder, limits, plan, report

MARKUP = "<i>$x_$&{{7*7}}"


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    budget = plan.QUICK._replace(rung_seconds=0.004, point_seconds=0.001, sample_cells=300_000)
    monkeypatch.setattr(plan, "QUICK", budget)
    monkeypatch.setattr(limits, "_STREAM_BYTES", 2**20)
    monkeypatch.setattr(limits, "_PRODUCT_SIDE", 64)
    monkeypatch.setattr(ladder, "compile_loops", lambda _: None)


def study(*arguments):
    return cli.main(["study", "--quick", *map(str, arguments)])


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed((folder / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


def test_info():
    process = subprocess.run(
        [sys.executable, "-m", "knnkern", "info"],
        cwd=Path(knnkern.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    facts = dict(re.findall(r"(.+?): +(.+)", process.stdout))
    assert facts["Instruction set"] in _kernels.supported_isas()
    assert int(facts["Threads"]) >= 1
    assert (facts["knnkern"], facts["numpy"]) == (knnkern.__version__, np.__version__)


def test_without_out_there_is_only_the_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert study() == 0
    output, progress = capsys.readouterr()
    assert output.startswith("scikit-learn's digits: 1,437 training rows")
    assert [line[:2] for line in output.splitlines() if "Engine, fused" in line] == ["L2", "L1"]
    assert "L1: Numba, prange" in progress
    assert not list(tmp_path.iterdir())


def test_the_table_reaches_an_ascii_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    assert study("--train", 20, "--test", 2) == 0
    assert b"Engine, fused search" in shown.getvalue()


def test_a_report_on_images_is_self_contained_and_keeps_names_as_text(tmp_path, capsys):
    images = np.random.default_rng(0).integers(256, size=(40, 5, 5, 3), dtype=np.uint8)
    path, out = tmp_path / f"{MARKUP}.npz", tmp_path / "new" / "report"
    np.savez(path, X=images, y=np.arange(40) % 2, classes=[MARKUP + "a", MARKUP + "b"])
    assert study("--data", path, "--out", out, "--train", 30, "--plot", tmp_path / "a.png") == 0
    assert capsys.readouterr().out.endswith(f"Report: {out / 'index.html'}\n")
    assert sorted(file.name for file in out.iterdir()) == ["index.html", "results.json"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    page = Page(out)
    assert page.tags.count("h2") == 10
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert f"{MARKUP}.npz" in page.text
    assert f"{MARKUP}b" in page.text
    assert "i" not in page.tags
    assert "dominates" not in page.text
    results = json.loads((out / "results.json").read_text())
    assert results["data"]["train_rows"] == results["k"]["data"]["rows"] == 30
    assert f"chose k = {results['k']['data']['best_k']}," in page.text
    assert results["machine"]["CPU"] in page.text
    report.check_replaceable(out)


def test_a_report_on_a_table_names_the_dominant_column_and_shows_no_images(tmp_path, capsys):
    rows = [f"{number % 2},{number * 37 % 50}000,{'ab'[number % 2]}" for number in range(30)]
    (tmp_path / "t.csv").write_text("\n".join([f"flag,{MARKUP},kind", *rows]))
    table = ("--data", tmp_path / "t.csv", "--label", "kind")
    assert study(*table, "--out", tmp_path) == 0
    assert "try --standardize" in capsys.readouterr().out
    page = Page(tmp_path)
    assert f"dominates the distance. “{MARKUP}” makes up 100%" in page.text
    assert not {"i", "figure"} & set(page.tags)
    assert study(*table, "--standardize") == 0
    assert "try --standardize" not in capsys.readouterr().out


def test_a_report_on_the_least_data_and_one_thread(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.savez(tmp_path / "zeros.npz", X=np.zeros((13, 1)), y=np.zeros(13))
    assert study("--data", tmp_path / "zeros.npz", "--test", 1, "--out", tmp_path) == 0
    assert "This run had one thread" in Page(tmp_path).text


@pytest.fixture
def old_report(tmp_path):
    """A folder with an earlier report, which must be the same after the test."""
    folder = tmp_path / "report"
    folder.mkdir()
    files = {folder / name: '"knnkern study"' for name in ("index.html", "results.json")}
    for path, text in files.items():
        path.write_text(text)
    yield folder
    assert {path: path.read_text() for path in folder.iterdir()} == files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "cut.npz"], "cut.npz: is truncated"),
        (["--data", "gone.npz"], "gone.npz: No such file"),
        (["--data", "cut.npz", "--label", "y"], "cut.npz: is not a table"),
        (["--label", "y"], "name it with --data"),
        (["--train", 0], "from 1 to 1437"),
        (["--test", 361], "from 1 to 360"),
        (["--train", 5], "needs 10 training rows"),
        (["--train", 20, "--k", 21], "k must be a whole number from 1 to 20"),
    ],
)
def test_a_fault_is_one_line(tmp_path, old_report, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("cut.npz").write_bytes(b"PK\3\4")
    assert study(*arguments, "--out", old_report) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_ctrl_c_keeps_the_old_report(old_report, monkeypatch, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ladder, "compile_loops", interrupt)
    assert study("--out", old_report) == 130
    assert capsys.readouterr().err.endswith("knnkern: interrupted\n")


def test_a_failed_write_keeps_the_old_report(old_report):
    with pytest.raises(FileNotFoundError):
        report.write_files(old_report, {"results.json": b"{}", "no/such/folder": b""})


def test_another_index_html_is_not_replaced(tmp_path, capsys):
    (tmp_path / "index.html").write_text("my home page")
    assert study("--out", tmp_path) == 1
    assert "index.html is not from an earlier study" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "my home page"


def test_a_missing_extra_gives_the_mend_and_spares_info(monkeypatch, capsys):
    for name in ("matplotlib", "threadpoolctl"):
        monkeypatch.setitem(sys.modules, name, None)
    assert study() == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install 'knnkern[study]'" in line
    assert cli.main(["info"]) == 0
