"""Write the report: one self-contained page, and its numbers as JSON."""

import base64
import json
import os
import tempfile
from pathlib import Path

import jinja2

from knnkern.study import formats, pictures, plots
from knnkern.study.plan import Study
from knnkern.study.run import GENERATOR
from knnkern.study.timing import Record

PAGE, NUMBERS = "index.html", "results.json"
# Both files name their generator within their first bytes.
_SIGNATURE_BYTES = 400


def prepare_folder(folder: Path) -> None:
    """Fail before the study rather than after it, and never replace someone else's files."""
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{folder} is not writable; choose another folder")


def check_replaceable(folder: Path) -> None:
    for path in (folder / PAGE, folder / NUMBERS):
        if path.exists() and f'"{GENERATOR}"'.encode() not in path.read_bytes()[:_SIGNATURE_BYTES]:
            raise ValueError(
                f"{path} is not from an earlier study; move it, or choose another --out"
            )


def write_report(study: Study, results: Record, folder: Path) -> Path:
    numbers = json.dumps(results, indent=1, allow_nan=False) + "\n"
    page = render(study, results).encode(errors="replace")  # File names may not be Unicode.
    write_files(folder, {NUMBERS: numbers.encode(), PAGE: page})
    return folder / PAGE


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    """Replace the files only once all are written, so a failure leaves the old ones intact."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".knnkern-") as staging:
        for name, content in contents.items():
            Path(staging, name).write_bytes(content)
        for name in contents:
            Path(staging, name).replace(folder / name)


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(study: Study, results: Record) -> str:
    data = study.data

    def image(part: str, row: int) -> Record:
        rows, codes = (data.X_test, data.y_test) if part == "test" else (data.X_train, data.y_train)
        source = _data_uri("png", pictures.thumbnail(data, rows[row]))
        return {"source": source, "name": data.class_names[codes[row]]}

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("knnkern.study", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "duration": lambda seconds: formats.duration(seconds).replace(" ", "\N{NO-BREAK SPACE}"),
        "percent": formats.percent,
        "rounded": formats.rounded,
        "size": lambda n_bytes: formats.size(n_bytes).replace(" ", "\N{NO-BREAK SPACE}"),
        "times": formats.times,
    }
    panels = plots.draw_panels(results, pictures.corner_matrix(study))
    sources = {name: _data_uri("svg+xml", svg) for name, svg in panels.items()}
    return environment.get_template("report.html").render(results, plots=sources, image=image)
