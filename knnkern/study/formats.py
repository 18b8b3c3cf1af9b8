"""Numbers in the form that the table, the plots and the report all show them."""

_TIME_UNITS = (("days", 172_800, 86_400), ("h", 7200, 3600), ("min", 120, 60), ("s", 1, 1))
_SMALL_TIME_UNITS = (("ms", 1e-3, 1e-3), ("µs", 0, 1e-6))
_BYTE_UNITS = (("GB", 1e9, 1e9), ("MB", 1e6, 1e6), ("kB", 1e3, 1e3), ("bytes", 0, 1))


def rounded(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def _in_units(value: float, units: tuple[tuple[str, float, float], ...]) -> str:
    name, _, size = next(unit for unit in units if value >= unit[1])
    return f"{rounded(value / size)} {name}"


def duration(seconds: float) -> str:
    return _in_units(seconds, _TIME_UNITS + _SMALL_TIME_UNITS)


def size(n_bytes: float) -> str:
    return _in_units(n_bytes, _BYTE_UNITS)


def times(ratio: float) -> str:
    return rounded(ratio, 2 if ratio < 100 else 3) + "\N{MULTIPLICATION SIGN}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
