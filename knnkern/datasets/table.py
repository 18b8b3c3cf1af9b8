"""CSV tables, as spreadsheets save them."""

import csv
import dataclasses
import io
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnkern.datasets.dataset import Dataset, PathLike, reading, split_rows
from knnkern.datasets.numbers import decimal_mark, parse_number

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_DELIMITERS = ",;\t|"
# Titles and notes may stand above the header.
_HEADER_SEARCH_ROWS = 50
# Enough cells to show the decimal mark. A later cell that contradicts it is an error.
_SAMPLE_CELLS = 50_000


def load_csv(
    path: PathLike, label: str | None, ignore: Sequence[str] = (), decimal: str | None = None
) -> Dataset:
    """Read a table with a header, and hold a seeded fifth of its rows out for testing.

    Cells may be separated by commas, semicolons, tabs or bars. Titles above the header, empty rows
    and columns, and an unnamed first column of row names are skipped. Any other feature cell that
    is empty or text is an error that names its column and line. Needs ``knnkern[study]``.

    Parameters
    ----------
    path : path
    label : str
        The heading of the column of classes, which may be text.
    ignore : sequence of str
        The headings of columns to leave out, such as names or serial numbers.
    decimal : {".", ","}, optional
        The decimal mark. Needed only where every number leaves it open, as 1,234 does.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "pets.csv").write_text("kg;kind\\n4,5;cat\\n30;dog\\n3,5;cat\\n")
    ...     pets = load_csv(f"{folder}/pets.csv", label="kind")
    >>> pets.X_train.tolist(), pets.y_train.tolist()
    ([[30.0], [4.5]], ['dog', 'cat'])
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    with reading(path):
        from bs4 import UnicodeDammit

        text = UnicodeDammit(Path(path).read_bytes(), user_encodings=_ENCODINGS).unicode_markup
        if not text or "\0" in text:
            raise ValueError("is empty or is not text; save it as CSV in UTF-8")
        table = _Table(text, label)
        label_column = table.column(label)
        left_out = {
            label_column,
            *map(table.column, [ignore] if isinstance(ignore, str) else ignore),
        }
        features = [i for i, name in enumerate(table.names) if name and i not in left_out]
        if not features:
            raise ValueError("has no feature columns beside the label")
        decimal = decimal or decimal_mark(table.sample(features), table.delimiter)
        frame = table.read(label_column, decimal)
        samples = np.column_stack([_numbers(table, frame[i], decimal) for i in features])
        dataset = split_rows(Path(path).name, samples, _labels(table, frame[label_column]))
        return dataclasses.replace(dataset, column_names=tuple(table.names[i] for i in features))


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line that it starts on; a quoted cell may span lines."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


class _Table:
    """A table's header and body. The header is the first row that has the label's heading."""

    def __init__(self, text: str, label: str | None) -> None:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        top = "\n".join(text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS])

        def likelihood(row: tuple[str, int, list[str]]) -> tuple[bool, int]:
            filled = [name.casefold() for name in map(_tidy, row[2]) if name]
            return len(filled) > 1 and _tidy(label or "").casefold() in filled, len(filled)

        rows = []
        for delimiter in _DELIMITERS:
            # With the wrong delimiter, a wide row is one cell past the csv module's limit.
            if delimiter in top:
                rows += [(delimiter, *record) for record in _records(top, delimiter)]
        if not rows:
            raise ValueError("has no columns separated by commas, semicolons, tabs or bars")
        self.delimiter, line, cells = max(rows, key=likelihood)
        self.names = [_tidy(cell) for cell in cells]
        self.header_lines = line + sum(cell.count("\n") for cell in cells)
        self.body = "".join(text.split("\n", self.header_lines)[self.header_lines :])

    def column(self, name: str | None) -> int:
        wanted = _tidy(name or "")
        named = {i: heading for i, heading in enumerate(self.names) if heading}
        found = [i for i in named if named[i] == wanted] or [
            i for i in named if named[i].casefold() == wanted.casefold()
        ]
        if len(found) > 1:
            raise ValueError(f"has {len(found)} columns named {name!r}; rename all but one")
        if not found:
            shown = [repr(heading[:40]) for heading in named.values()]
            shown = shown if len(shown) <= 20 else [*shown[:10], "...", *shown[-9:]]
            fault = "needs --label COLUMN" if name is None else f"has no column {name!r}"
            raise ValueError(f"{fault}; its columns are {', '.join(shown)}")
        return found[0]

    def records(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in _records(self.body, self.delimiter):
            yield line + self.header_lines, cells

    def sample(self, columns: list[int]) -> Iterator[tuple[int, str]]:
        for line, cells in itertools.islice(self.records(), 1 + _SAMPLE_CELLS // len(columns)):
            yield from ((line, cells[i]) for i in columns if i < len(cells))

    def fault(self, record: int, column: int, cause: str) -> ValueError:
        line, cells = next(itertools.islice(self.records(), record, None))
        cell = cells[column].strip() if column < len(cells) else ""
        name = self.names[column] if column < len(self.names) else ""
        where = f"line {line}, column {repr(name) if name else column + 1}"
        if not cell:
            return ValueError(f"{where} is empty; fill it in or delete the row")
        return ValueError(f"{where} holds {cell[:40]!r}, {cause}")

    def read(self, label_column: int, decimal: str) -> Any:
        """The filled rows as a DataFrame, indexed by record and column number."""
        import pandas as pd

        width = max((len(cells) for _, cells in self.records()), default=0)
        frame = pd.read_csv(
            io.StringIO(self.body),
            sep=self.delimiter,
            decimal=decimal,
            names=range(max(width, len(self.names))),
            dtype={label_column: object},
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
        frame = frame.dropna(how="all")
        if frame.empty:
            raise ValueError("has no rows below its header")
        for column in frame.columns[1:]:
            unnamed = column >= len(self.names) or not self.names[column]
            if unnamed and (record := frame[column].first_valid_index()) is not None:
                cause = "but has no heading; name the column, or quote cells that hold a delimiter"
                raise self.fault(record, column, cause)
        return frame


def _numbers(table: _Table, cells: Any, decimal: str) -> NDArray[np.float64]:
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(np.float64)
    else:
        codes, distinct = cells.factorize(use_na_sentinel=False)
        values = np.array([parse_number(str(cell), decimal) for cell in distinct])[codes]
    bad = ~np.isfinite(values)
    if bad.any():
        mend = "leave the column out with --ignore" if bad.all() else "correct it or delete the row"
        cause = f"which is not a number (with {decimal!r} as the decimal mark); {mend}"
        raise table.fault(cells.index[bad.argmax()], cells.name, cause)
    return values


def _labels(table: _Table, cells: Any) -> NDArray[Any]:
    codes, distinct = cells.fillna("").factorize()
    names = np.array([_tidy(cell) for cell in distinct])
    if (empty := (names == "")[codes]).any():
        raise table.fault(cells.index[empty.argmax()], cells.name, "which is blank")
    # Plain whole numbers sort as numbers, which decides tied votes; 007 and 7 stay apart.
    if all(
        name.lstrip("-").isdecimal() and len(name) < 19 and name == str(int(name)) for name in names
    ):
        return names.astype(np.int64)[codes]
    return names[codes]
