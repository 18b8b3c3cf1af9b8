"""The ``knnkern`` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from knnkern import __version__

_STUDY_MODULES = ("sklearn", "matplotlib", "pandas", "jinja2", "threadpoolctl", "tabulate", "bs4")
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. A fault in the input is one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that it cannot show must not lose a run.
        sys.stdout.reconfigure(errors="replace")
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"knnkern: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("knnkern: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("knnkern", description="Exact k-nearest-neighbour kernels.")
    parser.add_argument("--version", action="version", version=f"knnkern {__version__}")
    commands = parser.add_subparsers(required=True, metavar="{study,info}")

    summary = "time every rung from NumPy loops to the engine, and print a table"
    study = commands.add_parser("study", help=summary, description=summary.capitalize() + ".")
    study.set_defaults(run=_study)
    add = study.add_argument
    add("--out", type=Path, metavar="DIR", help="also write the report: index.html, results.json")
    add("--plot", type=_image_path, metavar="FILE", help="also draw the table, as .svg or .png")
    add("--quick", action="store_true", help="finish within 30 s, with rougher timings")
    add("--k", type=int, help="neighbours that vote (default: 10)")
    add = study.add_argument_group("data").add_argument
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="a .npz or CSV file, a CIFAR-10 archive or folder, or a folder of IDX files "
        "(default: scikit-learn's digits)",
    )
    add("--train", type=int, metavar="N", help="use the first N training rows")
    add("--test", type=int, metavar="M", help="use the first M test rows")
    add("--standardize", action="store_true", help="give every column mean 0 and spread 1")
    add = study.add_argument_group("CSV files").add_argument
    add("--label", metavar="COLUMN", help="the column of classes")
    add(
        "--ignore", metavar="COLUMN", nargs="+", action="extend", default=[], help="leave these out"
    )
    add("--decimal", choices=".,", metavar="MARK", help="'.' or ',', if the numbers leave it open")

    info = commands.add_parser("info", help="print the instruction set, threads and versions")
    info.set_defaults(run=_info)
    return parser


def _image_path(name: str) -> Path:
    if Path(name).suffix.lower() not in (".svg", ".png"):
        raise argparse.ArgumentTypeError(f"{name!r} must end in .svg or .png")
    return Path(name)


def _info(_: argparse.Namespace) -> None:
    from knnkern.study.machine import describe_machine

    for name, value in describe_machine().items():
        print(f"{name + ':':17}{value}")


def _study(options: argparse.Namespace) -> None:
    if missing := [name for name in _STUDY_MODULES if find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"the study needs {', '.join(missing)}; install with: pip install 'knnkern[study]'"
        )
    from knnkern import datasets
    from knnkern.study.plan import plan_study

    if options.data is not None:
        dataset = datasets.load(options.data, options.label, options.ignore, options.decimal)
    elif options.label or options.ignore or options.decimal:
        raise ValueError("--label, --ignore and --decimal describe a table; name it with --data")
    else:
        dataset = datasets.load_digits()
    study = plan_study(
        dataset, options.train, options.test, options.k, options.standardize, options.quick
    )

    # These take seconds to import, which a fault in the data need not wait for.
    from knnkern.study import plots, report, run, table

    if options.out:
        report.check_replaceable(options.out)
        report.prepare_folder(options.out)
    if options.plot:
        report.prepare_folder(options.plot.parent)
    results = run.run_study(study, report=options.out is not None)
    print(table.format_table(results), flush=True)
    if options.plot:
        picture = plots.draw_ladder(results, options.plot.suffix[1:].lower())
        report.write_files(options.plot.parent, {options.plot.name: picture})
        print(f"\nPlot: {options.plot.resolve()}")
    if options.out:
        print(f"\nReport: {report.write_report(study, results, options.out).resolve()}")
