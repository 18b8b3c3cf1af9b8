"""The report's plots, drawn from the results. Each is one panel, so that a phone can stack them.

No text from the user goes into a plot, where Matplotlib would read it as markup.
"""

import functools
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from numpy.typing import NDArray

from knnkern.study.formats import duration, percent, rounded, size, times
from knnkern.study.timing import Record

_INK, _GREY, _BLUE, _ORANGE, _GREEN, _PURPLE = (
    "#1f2430", "#7d8798", "#1668c7", "#d97a1c", "#2b9469", "#9160b8",
)  # fmt: skip
_FAMILY_COLOURS = {"numpy": _GREY, "numba": _ORANGE, "cython": _GREEN}
_LINES = {
    "numpy_two_loops": ("Two loops", _PURPLE),
    "numpy_no_loops": ("No loops", _GREY),
    "engine_search": ("Engine", _BLUE),
}
_PANEL = (4.5, 3.3)
_STYLE = {
    "font.size": 10.5,
    "axes.titlesize": 11.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b4bbc7",
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "lines.markersize": 4.5,
    "svg.hashsalt": "knnkern",
} | dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK)
_styled = functools.partial(matplotlib.style.context, ["default", _STYLE])


def draw_panels(results: Record, matrix: NDArray[Any]) -> dict[str, bytes]:
    """Every plot of the report, as SVG."""
    growth, partial = results["growth"], functools.partial
    panels: dict[str, Callable[[Axes], None]] = {
        "train": partial(_growth, growth, "train"),
        "test": partial(_growth, growth, "test"),
        "memory_stored": partial(_memory_stored, results["memory"]),
        "memory_test": partial(_memory_test, results["memory"]),
        "matrix": partial(_matrix, matrix),
        "k_data": partial(_k_curve, results["k"]["data"], "This data"),
        "k_iris": partial(_k_curve, results["k"]["iris"], "Iris"),
        "metrics": partial(_metrics, results["metrics"]),
        "noise": partial(_noise, results["noise"]),
        "rounding": partial(_rounding, results["rounding"]),
    }
    for title in (ladders := results["ladder"]["rungs"]):
        panels[f"ladder_{title}"] = partial(_ladder, ladders, title)
        panels[f"rates_{title}"] = partial(_rates, results, title)
    for name, sweep in results["scaling"]["sweeps"].items():
        panels[f"scaling_{name}"] = partial(_sweep, sweep, name)
    drawn = {}
    with _styled():
        for name, draw in panels.items():
            figure = Figure(_PANEL, layout="tight")
            draw(figure.subplots())
            drawn[name] = _encode(figure, "svg")
    return drawn


def draw_ladder(results: Record, file_format: str) -> bytes:
    """Both ladders in one figure that explains itself."""
    data, machine, ladders = results["data"], results["machine"], results["ladder"]["rungs"]
    with _styled():
        figure = Figure((9.4, 4), layout="constrained")
        panels = figure.subplots(1, len(ladders), sharey=True)
        for axes, title in zip(panels, ladders, strict=True):
            _ladder(ladders, title, axes, room=0.55)
        note = (
            "{test_rows:,} queries, {train_rows:,} rows, {columns:,} columns of {dtype}, k = {k}. "
            "{CPU}, {Instruction set}, threads: {Threads}.\n"
            "Log scale; test time in brackets. * Scaled from fewer queries. BLAS: {BLAS}."
        )
        figure.supxlabel(note.format_map(data | machine), fontsize=9, color=_GREY, parse_math=False)
        return _encode(figure, file_format)


def _encode(figure: Figure, file_format: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=file_format, dpi=160, metadata={"Date": None})
    return buffer.getvalue()


def _log_axis(axis: Any, show: Callable[[float], str], ticks: Sequence[float] = ()) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    if ticks:
        axis.set_ticks(ticks)
    else:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 200 * low else (1, 3), numticks=9))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_locator(NullLocator())


def _time_tick(seconds: float) -> str:
    return duration(seconds) if seconds < 1 else f"{rounded(seconds)} s"


def _bars(
    axes: Axes, bars: dict[str, float], notes: Iterable[str], colours: Sequence[Any], title: str
) -> None:
    """Horizontal bars, each with its value written beside it in place of an axis."""
    drawn = axes.barh(list(bars), list(bars.values()), 0.68, color=colours)
    axes.bar_label(drawn, list(notes), padding=4, fontsize=10)
    axes.set(xticks=[], xmargin=0.3)
    axes.set_ylim(max(len(bars), 4) - 0.5, -0.6)
    axes.spines[["bottom", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.set_title(title)


def _span(axes: Axes, values: Sequence[float], room: float) -> None:
    """A log axis for bars, with a share of `room` on the right for their notes."""
    low, high = min(values) / 2.5, max(values)
    axes.set(xscale="log", xlim=(low, high * (high / low) ** room), xticks=[])
    axes.xaxis.set_minor_locator(NullLocator())


def _rung_colours(rungs: Record) -> list[str]:
    return [_FAMILY_COLOURS.get(name.partition("_")[0], _BLUE) for name in rungs]


def _ladder(ladders: Record, title: str, axes: Axes, room: float = 0.85) -> None:
    rungs = ladders[title].values()
    speedups = {rung["label"]: rung["speedup"] for rung in rungs}
    notes = [
        f"{times(rung['speedup'])}  ({duration(rung['test']['seconds'])}"
        + ("*)" if rung["test"]["scaled"] else ")")
        for rung in rungs
    ]
    _bars(axes, speedups, notes, _rung_colours(ladders[title]), f"{title}: speed against two loops")
    _span(axes, [rung["speedup"] for ladder in ladders.values() for rung in ladder.values()], room)


def _rates(results: Record, title: str, axes: Axes) -> None:
    ladders, peaks = results["ladder"]["rungs"], results["peaks"]
    rungs = ladders[title]
    limits = {
        "Memory peak": peaks["memory"]["rate"] / 8,
        "float64 peak": peaks["float64"]["rate"],
        "float32 peak": peaks["float32"]["rate"],
    }
    rates = {rung["label"]: rung["pairs_per_second"] for rung in rungs.values()} | limits
    notes = [rounded(rate / 1e9) for rate in rates.values()]
    colours = [*_rung_colours(rungs), *[_INK] * len(limits)]
    _bars(axes, rates, notes, colours, f"{title}: billion pairs a second")
    every = [r["pairs_per_second"] for ladder in ladders.values() for r in ladder.values()]
    _span(axes, [*every, *limits.values()], room=0.25)
    for limit in limits.values():
        axes.axvline(limit, color=_INK, linewidth=0.7, linestyle=":", zorder=0)
    for note in axes.texts:
        note.set_bbox({"color": "white", "pad": 0.5})


def _time_lines(axes: Axes, x: Sequence[int], series: Record, labels: dict[str, str]) -> None:
    """Medians, with bars from fastest to slowest. In `labels`, {} is the usual label."""
    for name, (label, colour) in _LINES.items():
        if name in series:
            middle, low, high = (
                np.array([timing[key] for timing in series[name]])
                for key in ("seconds", "fastest", "slowest")
            )
            label = labels.get(name, "{}").format(label)
            spread = [middle - low, high - middle]
            axes.errorbar(x, middle, spread, fmt="o-", color=colour, label=label, elinewidth=1)
    _log_axis(axes.xaxis, "{:,.0f}".format, x)
    axes.set_yscale("log")
    bottom, top = axes.get_ylim()
    widening = max(1, 10 * bottom / top) ** 0.5  # Under a decade, noise would look like a trend.
    axes.set_ylim(bottom / widening, top * widening)
    _log_axis(axes.yaxis, _time_tick)
    axes.grid(axis="y")


def _legend_above(axes: Axes, title: str, columns: int = 2) -> None:
    """The legend between the title and the plot, where it can cover no data."""
    legend = axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        borderaxespad=0.4,
        borderpad=0,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=1,
        labelspacing=0.25,
    )
    axes.set_title(title, pad=11 + 14 * -(-len(legend.get_texts()) // columns))


def _growth(growth: Record, phase: str, axes: Axes) -> None:
    labels = {"numpy_no_loops": "NumPy"} if phase == "train" else {}
    _time_lines(axes, growth["rows"], growth[phase], labels)
    every = [t for part in ("train", "test") for line in growth[part].values() for t in line]
    axes.set_ylim(min(t["fastest"] for t in every) / 2, max(t["slowest"] for t in every) * 2)
    _log_axis(axes.yaxis, _time_tick)
    axes.set_xlabel("Training rows")
    _legend_above(axes, "Training time" if phase == "train" else "Test time", columns=3)


def _sweep(sweep: Record, name: str, axes: Axes) -> None:
    labels = {m: f"{{}}: exponent {e:.2f}" for m, e in sweep["exponents"].items() if e is not None}
    _time_lines(axes, sweep["values"], sweep["times"], labels)
    axes.set_xlabel(name if name == "k" else name.capitalize())
    _legend_above(axes, f"Test time against {name}", columns=1)


def _memory_stored(memory: Record, axes: Axes) -> None:
    bars = {
        "As loaded": memory["loaded"],
        "As float64": memory["numpy_no_loops"]["stored"],
        "Engine's index": memory["engine_search"]["stored"],
    }
    _memory_bars(axes, memory, bars, "The stored rows")


def _memory_test(memory: Record, axes: Axes) -> None:
    bars = {
        "Full matrix": memory["numpy_no_loops"]["test_peak"],
        "Fused search": memory["engine_search"]["test_peak"],
    }
    _memory_bars(axes, memory, bars, "Extra while testing, at peak")


def _memory_bars(axes: Axes, memory: Record, bars: dict[str, float], title: str) -> None:
    _bars(axes, bars, map(size, bars.values()), [_GREY] * (len(bars) - 1) + [_BLUE], title)
    most = max(max(memory[name].values()) for name in ("numpy_no_loops", "engine_search"))
    axes.set(xlim=(0, 1.35 * most), ylim=(2.5, -0.6))
    axes.figure.set_figheight(1.8)  # type: ignore[union-attr]


def _matrix(matrix: NDArray[Any], axes: Axes) -> None:
    picture = axes.imshow(matrix, cmap="gray", aspect="auto", interpolation="none")
    axes.figure.colorbar(picture, fraction=0.05, pad=0.02)
    axes.locator_params(integer=True)
    axes.set(xlabel="Training row", ylabel="Test row")
    axes.set_title("L2 distance: dark is near")


def _accuracy_axis(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: percent(share)))
    axes.grid(axis="y")


def _k_curve(curve: Record, title: str, axes: Axes) -> None:
    k_values, training = curve["k_values"], curve["training_accuracy"]
    mean, spread = np.array(curve["validation_accuracy"]), np.std(curve["fold_accuracy"], axis=1)
    low, high = np.clip([mean - spread, mean + spread], 0, 1)
    axes.plot(k_values, training, "o-", color=_GREY, label="Training")
    axes.plot(k_values, mean, "o-", color=_BLUE, label="Cross-validation")
    axes.fill_between(k_values, low, high, color=_BLUE, alpha=0.14, linewidth=0)
    # At k = 1 each row finds itself. Showing that point could flatten the rest of the plot.
    bottom, top = min(*low, *training), max(*high, *training[1:])
    if training[0] - top > top - bottom > 0:
        axes.set_ylim(bottom - 0.05 * (top - bottom), top + 0.2 * (top - bottom))
        note = f"\N{UPWARDS ARROW} {percent(training[0])}"
        axes.text(1, 0.92, note, color=_GREY, transform=axes.get_xaxis_transform())
    axes.axvline(curve["best_k"], color=_INK, linewidth=0.8, linestyle=":")
    _log_axis(axes.xaxis, rounded, [k for k in (1, 3, 5, 10, 20, 50, 100) if k <= k_values[-1]])
    _accuracy_axis(axes)
    axes.set_xlabel("k")
    _legend_above(axes, f"{title}: best at k = {curve['best_k']}")


def _metrics(metrics: Record, axes: Axes) -> None:
    scores = metrics["accuracy"]
    colours = [_BLUE if score == max(scores.values()) else _GREY for score in scores.values()]
    _bars(axes, scores, map(percent, scores.values()), colours, "Test accuracy by metric")


def _noise(noise: Record, axes: Axes) -> None:
    places = [str(multiple) for multiple in noise["multiples"]]
    axes.plot(places, noise["data"]["accuracy"], "o-", color=_BLUE, label="This data")
    axes.plot(places, noise["iris"]["accuracy"], "o-", color=_GREY, label="Iris")
    _accuracy_axis(axes)
    axes.set(xlabel="Irrelevant columns for each real one", ylim=(0, 1.03))
    _legend_above(axes, "Test accuracy as noise is added")


def _rounding(rounding: Record, axes: Axes) -> None:
    lines = {
        "float32": ("float32", _ORANGE),
        "float64": ("float64", _GREY),
        "engine": ("Engine", _BLUE),
    }
    for name, shares in rounding["wrong"].items():
        label, colour = lines[name]
        axes.plot(rounding["offsets"][: len(shares)], shares, "o-", color=colour, label=label)
    axes.set(xscale="log", xlabel="Shift of every value away from the origin")
    axes.xaxis.set_minor_locator(NullLocator())
    _accuracy_axis(axes)
    _legend_above(axes, "Queries with wrong neighbours", columns=3)
