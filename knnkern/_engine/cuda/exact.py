"""The definition of the distances (see _kernels/shared/exact.pxi), repeated for the card.

Every kernel here is launched without fused multiply-adds, which would change the bits.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

N_SUMS = tl.constexpr(8)
TINY_SUM, MAGNIFY = tl.constexpr(2.0**-960), tl.constexpr(2.0**600)
SMALLEST_NORMAL, UNDERFLOWED = tl.constexpr(2.0**-1022), tl.constexpr(2.0**-1074)
# A warp reads this many rows at once, 16 bytes of float32 a thread.
WARP_ROWS = 16
# Measuring every row, this many queries share each value that is read and widened.
SHARING_QUERIES = 8


class Rows(NamedTuple):
    cells: torch.Tensor
    # Cosine only. A row at unit length is cells * units[:, 0] / units[:, 1]; a zero row has a
    # factor of 0.
    units: torch.Tensor | None


@triton.jit
def read_cells(
    cells: tl.tensor, units: tl.tensor, rows: tl.tensor, columns: tl.tensor, n_features: tl.tensor
) -> tl.tensor:
    """Cells as float64, at unit length if there are `units`, and 0 past the last column."""
    x = tl.load(cells + rows.to(tl.int64) * n_features + columns, columns < n_features, 0)
    x = x.to(tl.float64)
    if units is not None:
        x = x * tl.load(units + 2 * rows) / tl.load(units + 2 * rows + 1)
    return x


@triton.jit
def _ordered_sums(
    queries: tl.tensor,
    asking: tl.tensor,
    cells: tl.tensor,
    units: tl.tensor,
    rows: tl.tensor,
    n_features: tl.tensor,
    TERM: tl.constexpr,
    MAGNIFIED: tl.constexpr = False,
) -> tl.tensor:
    """For each of the queries `asking` and each of `rows`, the sum of a term over the columns."""
    shape: tl.constexpr = (asking.shape[0], rows.shape[0])
    sums = tl.zeros((shape[0], shape[1], N_SUMS), tl.float64)
    for start in tl.range(0, n_features, N_SUMS, loop_unroll_factor=4 if shape[0] == 1 else 1):
        columns = start + tl.arange(0, N_SUMS)[None, None, :]
        x = read_cells(cells, units, rows[None, :, None], columns, n_features)
        q = 0.0
        if queries is not None:
            q = read_cells(queries, None, asking[:, None, None], columns, n_features)
        if TERM == "products":
            sums += q * x
        elif TERM == "underflows":
            sums += ((q != 0) & (x != 0) & (tl.abs(q * x) < SMALLEST_NORMAL)).to(tl.float64)
        elif TERM == "absolutes":
            sums += tl.abs(q - x)
        else:
            gap = (q - x) * MAGNIFY if MAGNIFIED else q - x
            sums += gap * gap
    # A sum of two has only one order.
    sums = tl.sum(tl.reshape(sums, (shape[0], shape[1], 2, 4)), 2)
    return tl.sum(tl.sum(tl.reshape(sums, (shape[0], shape[1], 2, 2)), 2), 2)


@triton.jit
def _distances(
    queries: tl.tensor,
    query_units: tl.tensor,
    asking: tl.tensor,
    cells: tl.tensor,
    units: tl.tensor,
    rows: tl.tensor,
    n_features: tl.tensor,
    METRIC: tl.constexpr,
) -> tl.tensor:
    if METRIC == "manhattan":
        result = _ordered_sums(queries, asking, cells, units, rows, n_features, "absolutes")
    elif METRIC == "inner_product":
        total = _ordered_sums(queries, asking, cells, units, rows, n_features, "products")
        result = 0 - total
        tiny = tl.abs(total) < SMALLEST_NORMAL
        if tl.max(tiny.to(tl.int32)):
            lost = _ordered_sums(queries, asking, cells, units, rows, n_features, "underflows")
            result = tl.where(tiny & (lost > 0), -UNDERFLOWED, result)
    elif METRIC == "cosine":
        total = _ordered_sums(queries, asking, cells, units, rows, n_features, "squares")
        factors = tl.load(query_units + 2 * asking)[:, None] * tl.load(units + 2 * rows)[None, :]
        result = tl.where(factors > 0, tl.minimum(total / 2, 2), 1)
    else:
        total = _ordered_sums(queries, asking, cells, units, rows, n_features, "squares")
        result = tl.sqrt(total) if METRIC == "euclidean" else total
        tiny = total < TINY_SUM
        if tl.max(tiny.to(tl.int32)):
            total = _ordered_sums(queries, asking, cells, units, rows, n_features, "squares", True)
            if METRIC == "euclidean":
                rescued = tl.sqrt(total) / MAGNIFY
            else:
                rescued = tl.where(total > 0, tl.maximum(total / MAGNIFY / MAGNIFY, UNDERFLOWED), 0)
            result = tl.where(tiny, rescued, result)
    return result


@triton.jit(do_not_specialize=["n_rows"])
def _find_units(
    cells: tl.tensor, units: tl.tensor, n_rows: tl.tensor, n_features: tl.tensor, ROWS: tl.constexpr
) -> None:
    rows = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), n_rows - 1)
    origin = tl.zeros((1,), tl.int32)
    total = _ordered_sums(None, origin, cells, None, rows, n_features, "squares")
    factor = tl.full(total.shape, 1, tl.float64)
    tiny = total < TINY_SUM
    if tl.max(tiny.to(tl.int32)):
        again = _ordered_sums(None, origin, cells, None, rows, n_features, "squares", True)
        total, factor = tl.where(tiny, again, total), tl.where(tiny, factor * MAGNIFY, factor)
    tl.store(units + 2 * rows[None, :], tl.where(total > 0, factor, 0))
    tl.store(units + 2 * rows[None, :] + 1, tl.where(total > 0, tl.sqrt(total), 1))


@triton.jit(do_not_specialize=["capacity"])
def _measure_chosen(
    queries: tl.tensor,
    query_units: tl.tensor,
    cells: tl.tensor,
    units: tl.tensor,
    chosen: tl.tensor,
    counts: tl.tensor,
    out: tl.tensor,
    capacity: tl.tensor,
    n_features: tl.tensor,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    query = tl.program_id(0)
    asking = query + tl.zeros((1,), tl.int32)
    count = tl.load(counts + query)
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        slots = query * capacity + tl.minimum(start + tl.arange(0, ROWS), count - 1)
        rows = tl.load(chosen + slots)
        found = _distances(queries, query_units, asking, cells, units, rows, n_features, METRIC)
        tl.store(out + slots[None, :], found)


@triton.jit(do_not_specialize=["n_queries", "n_rows", "stride"])
def _measure_all(
    queries: tl.tensor,
    query_units: tl.tensor,
    cells: tl.tensor,
    units: tl.tensor,
    out: tl.tensor,
    n_queries: tl.tensor,
    n_rows: tl.tensor,
    stride: tl.tensor,
    n_features: tl.tensor,
    METRIC: tl.constexpr,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    # Neighbouring programs share their rows, which then come from the cache.
    n_groups = tl.cdiv(n_queries, QUERIES)
    asking = tl.program_id(0) % n_groups * QUERIES + tl.arange(0, QUERIES)
    rows = tl.program_id(0) // n_groups * ROWS + tl.arange(0, ROWS)
    asking, rows = tl.minimum(asking, n_queries - 1), tl.minimum(rows, n_rows - 1)
    found = _distances(queries, query_units, asking, cells, units, rows, n_features, METRIC)
    tl.store(out + asking[:, None].to(tl.int64) * stride + rows[None, :], found)


def prepare_rows(cells: torch.Tensor, metric: str) -> Rows:
    if metric != "cosine":
        return Rows(cells, None)
    units = cells.new_empty((len(cells), 2), dtype=torch.float64)
    _find_units[(triton.cdiv(len(cells), WARP_ROWS),)](
        cells, units, *cells.shape, WARP_ROWS, num_warps=1, enable_fp_fusion=False
    )
    return Rows(cells, units)


def prepare_queries(cells: torch.Tensor, metric: str) -> Rows:
    """Queries in float64. For cosine they are at unit length, and `units` only marks zeros."""
    cells, units = prepare_rows(cells.double(), metric)
    return Rows(cells if units is None else cells * units[:, :1] / units[:, 1:], units)


def measure_chosen(
    queries: Rows, rows: Rows, chosen: torch.Tensor, counts: torch.Tensor, metric: str, shares: int
) -> torch.Tensor:
    """Each query's distances to its first `counts` rows of `chosen`, by `shares` warps."""
    out = torch.empty_like(chosen, dtype=torch.float64)
    sizes = (chosen.shape[1], rows.cells.shape[1])
    _measure_chosen[len(chosen), shares](
        *queries, *rows, chosen, counts, out, *sizes, metric, WARP_ROWS,
        num_warps=1, enable_fp_fusion=False,
    )  # fmt: skip
    return out


def measure_all(queries: Rows, rows: Rows, metric: str, out: torch.Tensor) -> None:
    """Fill the first columns of `out` with the distances to every row."""
    n_queries, (n_rows, n_features), n_warps = len(out), rows.cells.shape, 4
    grid = triton.cdiv(n_queries, SHARING_QUERIES) * triton.cdiv(n_rows, n_warps * WARP_ROWS)
    _measure_all[(grid,)](
        *queries, *rows, out, n_queries, n_rows, out.stride(0), n_features,
        metric, SHARING_QUERIES, n_warps * WARP_ROWS, num_warps=n_warps, enable_fp_fusion=False,
    )  # fmt: skip
