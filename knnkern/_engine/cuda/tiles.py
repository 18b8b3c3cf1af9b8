"""The screens' tiles, and the sweep that keeps each query's least score in each block of rows.

A lower score is nearer. It is bias - Q.X on the tensor cores, and bias + sum |Q - X| for L1.
A row that may not be returned has a bias that puts it beyond every limit.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

BLOCK_ROWS = 128
# Queries' codes are padded to this multiple, which every tile's height divides.
QUERY_MULTIPLE = 256
# Codes this short are multiplied in one step; longer ones go STEP_BYTES at a time.
NARROW_BYTES, STEP_BYTES = 256, 128


class Tiling(NamedTuple):
    queries: int
    together: int  # tiles of queries that meet a block while it is at hand
    n_warps: int
    n_stages: int


NARROW = Tiling(64, 32, 4, 3)
# Triton waits for each int8 product, so two programs must fit in a multiprocessor to overlap.
WIDE = Tiling(128, 16, 4, 3)
# float16 products overlap by themselves, and a taller tile reads less.
TALL = Tiling(256, 8, 8, 3)
ABSOLUTES = Tiling(128, 8, 8, 1)


class Sweep(NamedTuple):
    """Both have a column for each (padded) query."""

    minima: torch.Tensor  # a line for each block
    scores: torch.Tensor | None  # a line for each row, if they were kept


def padded_width(n_features: int, itemsize: int) -> int:
    if n_features * itemsize <= NARROW_BYTES:
        return max(32, triton.next_power_of_2(n_features))
    return triton.cdiv(n_features * itemsize, STEP_BYTES) * STEP_BYTES // itemsize


def is_narrow(codes: torch.Tensor) -> bool:
    return codes.shape[1] * codes.itemsize <= NARROW_BYTES


def step_of(codes: torch.Tensor) -> int:
    return codes.shape[1] if is_narrow(codes) else STEP_BYTES // codes.itemsize


def as_words(codes: torch.Tensor) -> torch.Tensor:
    """For L1: four unsigned codes to a word, and a line for each word, so that tiles read runs."""
    return (codes ^ -128).view(torch.int32).T.contiguous()


@triton.jit
def product_scores(
    query_codes: tl.tensor,
    asking: tl.tensor,
    codes: tl.tensor,
    biases: tl.tensor,
    places: tl.tensor,
    width: tl.tensor,
    STEP: tl.constexpr,
) -> tl.tensor:
    columns = tl.arange(0, STEP)
    query_codes += asking[:, None].to(tl.int64) * width + columns[None, :]
    codes += places[None, :].to(tl.int64) * width + columns[:, None]
    dots = tl.zeros((asking.shape[0], places.shape[0]), biases.dtype.element_ty)
    for start in range(0, width, STEP):
        left, right = tl.load(query_codes + start), tl.load(codes + start)
        dots = tl.dot(left, right, dots, out_dtype=dots.dtype)
    return tl.load(biases + places)[None, :] - dots


@triton.jit
def _record(
    tile: tl.tensor,
    asking: tl.tensor,
    block: tl.tensor,
    minima: tl.tensor,
    scores: tl.tensor,
    n_queries: tl.tensor,
) -> None:
    tl.store(minima + block * n_queries + asking, tl.min(tile, 1))
    if scores is not None:
        places = block * tile.shape[1] + tl.arange(0, tile.shape[1])
        tl.store(scores + places[None, :] * n_queries + asking[:, None], tile)


@triton.jit
def _sweep_narrow(
    query_codes: tl.tensor,
    codes: tl.tensor,
    biases: tl.tensor,
    minima: tl.tensor,
    scores: tl.tensor,
    n_queries: tl.tensor,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    TOGETHER: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A block stays in shared memory while queries stream past it."""
    block, first = tl.program_id(1), tl.program_id(0) * QUERIES * TOGETHER
    places, columns = block * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    right = tl.load(codes + places[None, :] * WIDTH + columns[:, None])
    bias = tl.load(biases + places)[None, :]
    for start in range(first, tl.minimum(first + QUERIES * TOGETHER, n_queries), QUERIES):
        asking = start + tl.arange(0, QUERIES)
        left = tl.load(query_codes + asking[:, None] * WIDTH + columns[None, :])
        tile = bias - tl.dot(left, right, out_dtype=bias.dtype)
        _record(tile, asking, block, minima, scores, n_queries)


@triton.jit
def _first_query(QUERIES: tl.constexpr) -> tl.tensor:
    # Programs start in the order of the grid, so the rows pass a few queries that stay cached.
    return (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * QUERIES


@triton.jit
def _sweep_wide(
    query_codes: tl.tensor,
    codes: tl.tensor,
    biases: tl.tensor,
    minima: tl.tensor,
    scores: tl.tensor,
    n_queries: tl.tensor,
    width: tl.tensor,
    STEP: tl.constexpr,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    block, first = tl.program_id(1), _first_query(QUERIES)
    if first < n_queries:
        asking, places = first + tl.arange(0, QUERIES), block * ROWS + tl.arange(0, ROWS)
        tile = product_scores(query_codes, asking, codes, biases, places, width, STEP)
        _record(tile, asking, block, minima, scores, n_queries)


@triton.jit
def _add_absolutes(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(
        "vabsdiff4.u32.u32.u32.add $0, $1, $2, $3;",
        "=r,r,r,r",
        [left, right, total],
        dtype=tl.int32,
        is_pure=True,
        pack=1,
    )


@triton.jit
def _sweep_absolutes(
    query_words: tl.tensor,
    words: tl.tensor,
    biases: tl.tensor,
    minima: tl.tensor,
    scores: tl.tensor,
    n_queries: tl.tensor,
    n_words: tl.tensor,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    block, first = tl.program_id(1), _first_query(QUERIES)
    if first < n_queries:
        asking, places = first + tl.arange(0, QUERIES), block * ROWS + tl.arange(0, ROWS)
        # Loading the whole tile makes Triton give each thread several rows and several queries.
        tile = tl.load(biases + tl.broadcast_to(places[None, :], (QUERIES, ROWS)))
        for _ in tl.range(n_words, loop_unroll_factor=4):
            left, right = tl.load(query_words + asking), tl.load(words + places)
            tile = _add_absolutes(left[:, None], right[None, :], tile)
            query_words += n_queries
            words += tl.num_programs(1) * ROWS
        _record(tile, asking, block, minima, scores, n_queries)


def _tiling_for(codes: torch.Tensor) -> Tiling:
    if codes.dtype == torch.int32:
        return ABSOLUTES
    if is_narrow(codes):
        return NARROW
    needed = TALL.n_stages * (TALL.queries + BLOCK_ROWS) * STEP_BYTES
    available = torch.cuda.get_device_properties(codes.device).shared_memory_per_block_optin
    return TALL if codes.dtype == torch.float16 and needed < available else WIDE


def sweep(
    query_codes: torch.Tensor, codes: torch.Tensor, biases: torch.Tensor, keep: bool
) -> Sweep:
    """Score every pair. The codes are int8, float16, or the int32 of `as_words`."""
    in_words = codes.dtype == torch.int32
    n_queries, n_blocks = query_codes.shape[in_words], len(biases) // BLOCK_ROWS
    scores = biases.new_empty((len(biases), n_queries)) if keep else None
    found = Sweep(biases.new_empty((n_blocks, n_queries)), scores)
    tiling = _tiling_for(codes)
    height, together = tiling.queries, min(tiling.together, n_queries // tiling.queries)
    n_groups = triton.cdiv(n_queries, height * together)
    grid = (together, n_blocks, n_groups)
    sizes: tuple[int, ...]
    if in_words:
        kernel, sizes = _sweep_absolutes[grid], (len(codes), height)
    elif is_narrow(codes):
        kernel, sizes = _sweep_narrow[n_groups, n_blocks], (codes.shape[1], height, tiling.together)
    else:
        kernel, sizes = _sweep_wide[grid], (codes.shape[1], step_of(codes), height)
    kernel(
        query_codes, codes, biases, *found, n_queries, *sizes, BLOCK_ROWS,
        num_warps=tiling.n_warps, num_stages=tiling.n_stages,
    )  # fmt: skip
    return found
