"""The ladder as text for the terminal."""

from tabulate import tabulate

from knnkern.study.formats import duration, percent, times
from knnkern.study.timing import Record

_HEADERS = ["", "Rung", "Train", "Test", "Distances", "Selection", "Vote", "Speed-up"]
_HEADERS += ["Accuracy", "Exact"]


def format_table(results: Record) -> str:
    data, machine, ladder = results["data"], results["machine"], results["ladder"]
    rows = [
        [title, *_cells(rung)]
        for title, rungs in ladder["rungs"].items()
        for rung in rungs.values()
    ]
    alignment = ["left"] * 2 + ["right"] * (len(_HEADERS) - 2)
    table = tabulate(rows, _HEADERS, colalign=alignment, disable_numparse=True)
    compiling = " and ".join(f"{duration(c['seconds'])} ({c['label']})" for c in ladder["compile"])
    lines = [
        "{name}: {train_rows:,} training rows, {test_rows:,} test rows, {columns:,} columns of "
        "{dtype}, k = {k}".format_map(data),
        "{CPU}, {Instruction set}, threads: {Threads}, BLAS: {BLAS}".format_map(machine),
        "",
        table,
        "",
        "Exact: queries whose neighbours match SciPy's direct differences, of those checked.",
        f"Compile time, not counted above: {compiling}.",
    ]
    if "*" in table:
        lines.insert(-2, "* Scaled from fewer queries, as many as Accuracy counts.")
    if data["cut_for_time"]:
        lines.append(
            "To keep to the time limit, this is a subset of the {file_train_rows:,} training and "
            "{file_test_rows:,} test rows; --train and --test take more.".format_map(data)
        )
    if dominant := data["dominant_column"]:
        lines.append(
            f"Column {dominant['name']!r} makes up {percent(dominant['share'])} of the squared "
            "distance; try --standardize."
        )
    return "\n".join(lines)


def _cells(rung: Record) -> list[str]:
    test, stages = rung["test"], rung["stages"]
    # A percentage of a few queries would look like a difference between the rungs.
    share = "" if test["scaled"] else f"{rung['correct'] / test['queries']:.1%} "
    return [
        rung["label"],
        duration(rung["train"]["seconds"]),
        ("*" if test["scaled"] else "") + duration(test["seconds"]),
        duration(stages["distances"]),
        duration(stages["selection"]) if "selection" in stages else "fused",
        duration(stages["vote"]),
        times(rung["speedup"]),
        f"{share}{rung['correct']}/{test['queries']}",
        f"{rung['agreeing']}/{rung['checked']}",
    ]
