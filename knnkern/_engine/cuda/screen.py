"""Rows as 8-bit or 16-bit codes, and the bound that says which scores rule a row out.

The bound and its proof are those of _kernels/shared/bound.pxi. What differs on the card:

- For the L2 family, a score is (|Q - X|**2 - |Q|**2) / 2, rounded down for bytes.
- A zero row is at cosine distance 1 from everything, as if it were a unit vector along a column
  of its own. Its bias counts that column, or it would seem nearer than most rows.
- float16 codes are off by up to HALF_ERROR of their length, and tensor cores add their products
  in float32. Only rows within a distance T of the query matter, and those are no longer than
  |q'| + T * scale, so one far row does not widen either margin.
"""

import sys
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from knnkern._engine.cuda import collect, tiles
from knnkern._engine.cuda.exact import Rows, read_cells

# A column adds up to 2**14 to a bias and to a product, so byte scores stay within BYTE_CEILING,
# and those of barred rows beyond it.
MAX_BYTE_COLUMNS, BYTE_CEILING, BYTE_BARRED = 2**14, 2**29, 2**30
HALF_CEILING = 2.0**127
# Twice float16's rounding error, and twice what a truncating float32 sum loses in a column.
HALF_ERROR, SUM_ERROR = 2.0**-10, 2.0**-22
# A column; covers float16's smallest values and the float64 steps of `_encode`.
UNDERFLOW_SLACK = 2.0**-24
ROUNDER = tl.constexpr(1.5 * 2.0**52)
ENCODED_CELLS = 1024


class Codes(NamedTuple):
    cells: torch.Tensor
    residuals: torch.Tensor  # lengths, in the metric's norm
    squares: torch.Tensor


class Probes(NamedTuple):
    """Queries, as one screen sees them."""

    codes: Codes
    gains: torch.Tensor | None = None  # inner product: each query's own scale, and q.centre
    shifts: torch.Tensor | None = None


@triton.jit(do_not_specialize=["n_rows", "n_blocks", "scale_stride"])
def _encode(
    cells: tl.tensor,
    units: tl.tensor,
    centre: tl.tensor,
    scales: tl.tensor,
    codes: tl.tensor,
    residuals: tl.tensor,
    squares: tl.tensor,
    n_rows: tl.tensor,
    n_blocks: tl.tensor,
    scale_stride: tl.tensor,
    n_features: tl.tensor,
    width: tl.tensor,
    METRIC: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Code the rows, interleaved over `n_blocks`. Places past the last row repeat it."""
    in_bytes: tl.constexpr = codes.dtype.element_ty == tl.int8
    numbers = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    places = numbers
    if BLOCK_ROWS:
        places = numbers % n_blocks * BLOCK_ROWS + numbers // n_blocks
    rows = tl.minimum(numbers, n_rows - 1)[:, None]
    scale = tl.load(scales + rows * scale_stride)
    residual = tl.zeros((ROWS, COLUMNS), tl.float64)
    square = tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        x = read_cells(cells, units, rows, columns, n_features)
        scaled = (x - tl.load(centre + columns, columns < n_features, 0)) * scale
        if in_bytes:
            clamped = tl.minimum(tl.maximum(scaled, -128), 127)
            coded = (clamped + ROUNDER) - ROUNDER
            code = coded.to(tl.int32).to(tl.int8)
        else:
            clamped = tl.minimum(tl.maximum(scaled, -65504), 65504)
            code = clamped.to(tl.float32).to(tl.float16)
            coded = code.to(tl.float32).to(tl.float64)
        tl.store(codes + places[:, None].to(tl.int64) * width + columns, code)
        error = (scaled if METRIC == "inner_product" else clamped) - coded
        residual += tl.abs(error) if METRIC == "manhattan" else error * error
        square += coded * coded
    total = tl.sum(residual, 1)
    tl.store(residuals + numbers, total if METRIC == "manhattan" else tl.sqrt(total))
    tl.store(squares + numbers, tl.sum(square, 1))


def interleave(values: torch.Tensor) -> torch.Tensor:
    """Deal consecutive rows out to different blocks, so that sorted data still gives a query
    many blocks with a near row."""
    return values.view(tiles.BLOCK_ROWS, -1).T.flatten()


class Screen:
    """The codes of some rows: round(clamp((row - centre) * scale)), as int8 or float16."""

    def __init__(
        self, rows: Rows, metric: str, centre: torch.Tensor, scale: float, dtype: torch.dtype
    ) -> None:
        self.metric, self.centre, self.scale, self.dtype = metric, centre, scale, dtype
        self.n_rows, self.n_features = rows.cells.shape
        self.in_bytes = dtype == torch.int8
        self.ceiling = BYTE_CEILING if self.in_bytes else HALF_CEILING
        self._barred = BYTE_BARRED if self.in_bytes else torch.inf
        self._scales = centre.new_full((1,), scale)
        n_blocks = triton.cdiv(self.n_rows, tiles.BLOCK_ROWS)
        self.codes, residuals, squares = self._encode(rows, centre, self._scales, n_blocks)
        if rows.units is not None:
            own_column = min(scale * scale, 2**14 * self.n_features)
            squares[: self.n_rows] += own_column * (rows.units[:, 0] == 0).double()
        halved = (
            torch.zeros_like(squares) if metric in ("manhattan", "inner_product") else squares / 2
        )
        biases = halved.to(torch.int32 if self.in_bytes else torch.float32)
        biases[self.n_rows :] = self._barred
        self._biases = interleave(biases)
        largest = [residuals.max(), squares.max().sqrt(), centre.abs().sum() * scale]
        self.residual, self.reach, self._centre_length = torch.stack(largest).tolist()

    def _encode(
        self, rows: Rows, centre: torch.Tensor, scales: torch.Tensor, n_blocks: int
    ) -> Codes:
        """Rows for `n_blocks`, or with 0, queries. There is one scale, or one for each."""
        multiple = tiles.BLOCK_ROWS if n_blocks else tiles.QUERY_MULTIPLE
        n_rows = len(rows.cells)
        n_padded = triton.cdiv(n_rows, multiple) * multiple
        width = tiles.padded_width(self.n_features, self.dtype.itemsize)
        cells = centre.new_empty((n_padded, width), dtype=self.dtype)
        residuals, squares = centre.new_empty((2, n_padded))
        columns = min(width, tiles.STEP_BYTES // self.dtype.itemsize)
        _encode[(n_padded * columns // ENCODED_CELLS,)](
            *rows, centre, scales, cells, residuals, squares,
            n_rows, n_blocks, int(len(scales) > 1), self.n_features, width,
            self.metric, tiles.BLOCK_ROWS if n_blocks else 0, ENCODED_CELLS // columns, columns,
            enable_fp_fusion=False,
        )  # fmt: skip
        if self.metric == "manhattan":
            cells = tiles.as_words(cells)
        return Codes(cells, residuals, squares)

    def biases(self, allowed: torch.Tensor | None) -> torch.Tensor:
        if allowed is None:
            return self._biases
        padded = torch.nn.functional.pad(allowed, (0, len(self._biases) - self.n_rows))
        return self._biases.where(interleave(padded), self._barred)

    def probe(self, queries: torch.Tensor) -> Probes:
        if self.metric != "inner_product":
            return Probes(self._encode(Rows(queries, None), self.centre, self._scales, 0))
        gains = (127 / queries.abs().amax(1)).clamp(max=2.0**900)
        codes = self._encode(Rows(queries, None), torch.zeros_like(self.centre), gains, 0)
        return Probes(codes, gains, (queries * self.centre).sum(1))

    def limits(self, probes: Probes, distances: torch.Tensor) -> torch.Tensor:
        """Scores such that no row within a query's distance scores higher."""
        own, squares = (part[: len(distances)] for part in probes.codes[1:])
        margin = (self.n_features + 64) * 16 * sys.float_info.epsilon
        tile_margin = 0 if self.in_bytes else (self.n_features + 16) * SUM_ERROR
        slack = self.n_features * UNDERFLOW_SLACK
        length = squares.sqrt() + own
        limit = distances + sys.float_info.min
        if self.metric == "inner_product":
            rows = self.residual + (tile_margin + margin) * self.reach + slack
            rows += margin * (self._centre_length + self.residual)
            slacks = (own + slack) * self.reach + length * rows + slack
            limit = (limit + probes.shifts) * probes.gains * self.scale + slacks * (1 + margin)
            return self._as_scores(limit)
        if self.metric in ("sqeuclidean", "cosine"):
            limit = (2 * limit if self.metric == "cosine" else limit).sqrt()
        limit = limit * self.scale
        if self.in_bytes:
            limit, rounding = limit + own + (self.residual + slack), 0
        else:
            reach = ((length + limit) * (1 + HALF_ERROR) + slack).clamp(max=self.reach)
            limit = limit + own + (HALF_ERROR * reach).clamp(max=self.residual) + slack
            rounding = tile_margin * length * reach + SUM_ERROR * reach * reach
        limit = limit * (1 + margin)
        if self.metric != "manhattan":
            limit = (limit * limit - squares * (1 - margin)) / 2 + rounding
        return self._as_scores(limit)

    def _as_scores(self, limits: torch.Tensor) -> torch.Tensor:
        # Rounding keeps order, so a score within a limit is also within the rounded limit.
        limits = limits.nan_to_num(self.ceiling).clamp(-self.ceiling, self.ceiling)
        return limits.floor().int() if self.in_bytes else limits.float()

    def closed(self, limits: torch.Tensor, which: torch.Tensor) -> torch.Tensor:
        """The limits, with those that `which` marks set to let nothing through."""
        return limits.masked_fill(which, collect.lowest(limits.dtype))
