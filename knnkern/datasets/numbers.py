"""Numbers as spreadsheets display and save them: 1,234.5, 1.234,5, $12, 45%, (3) and TRUE."""

import math
import re
from collections.abc import Iterable

_BOOLEANS = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r"^([-+(]?)\s*[$€£¥₹]\s*|\s*[$€£¥₹]$")
_NOT_A_DIGIT = re.compile(r"\D")


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = (
        rf"[1-9]\d{{0,2}}(?:[{group}\s'\u2019]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    )
    return re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?:[eE](?P<exponent>[-+]?\d{{1,4}}))?\s*(?P<percent>%?)"
    )


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse_number(cell: str, decimal: str) -> float:
    """The value of a cell, or NaN if it is not a number with this decimal mark."""
    text = _CURRENCY.sub(r"\1", cell.strip().replace("\N{MINUS SIGN}", "-"))
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    match = _NUMBER[decimal].fullmatch(text)
    if match is None:
        return _BOOLEANS.get(text.lower(), math.nan)
    whole = _NOT_A_DIGIT.sub("", match["whole"])
    exponent = int(match["exponent"] or 0) - (2 if match["percent"] else 0)
    return float(f"{match['sign']}0{whole}.{match['fraction'] or 0}e{exponent}")


def decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str) -> str:
    """The decimal mark that these (line, cell) pairs show; an error if they leave it open."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for line, cell in cells:
        if "," not in cell and "." not in cell:
            continue
        fitting = [mark for mark in votes if not math.isnan(parse_number(cell, mark))]
        if len(fitting) == 1:
            votes[fitting[0]] += 1
        # Only the locales that separate cells with semicolons write a thousand as 1.000.
        elif fitting and ("," in cell or delimiter == ";"):
            doubtful = doubtful or (line, cell)
    if doubtful and not any(votes.values()):
        raise ValueError(
            f"line {doubtful[0]} holds {doubtful[1]!r}, whose mark could set off decimals or "
            "thousands; say which is the decimal mark, with --decimal . or --decimal ,"
        )
    return max(votes, key=votes.__getitem__)
