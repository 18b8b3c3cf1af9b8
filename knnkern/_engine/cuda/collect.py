"""From a sweep to each query's candidates, and from their distances to the k best."""

import torch
import triton
import triton.language as tl

from knnkern._engine.cuda import tiles
from knnkern._engine.cuda.tiles import Sweep, product_scores

# Work is cut into at least this many programs, which fill any card several times over.
ENOUGH_PROGRAMS = 2**14
LISTED_AT_ONCE, REVISITED_AT_ONCE, RANKED_AT_ONCE = 1024, 64, 32


def shares_of(n_jobs: int, most: int) -> int:
    """How many programs to give each job."""
    return min(triton.cdiv(ENOUGH_PROGRAMS, n_jobs), most)


@triton.jit
def _list_visitors(
    minima: tl.tensor,
    limits: tl.tensor,
    visitors: tl.tensor,
    n_visitors: tl.tensor,
    n_queries: tl.tensor,
    QUERIES: tl.constexpr,
) -> None:
    """For each block, the queries that have a row within their limit there."""
    block = tl.program_id(0)
    minima, visitors = minima + block * n_queries, visitors + block * n_queries
    count = 0
    for start in range(0, n_queries, QUERIES):
        asking = start + tl.arange(0, QUERIES)
        real = asking < n_queries
        hits = real & (tl.load(minima + asking, real) <= tl.load(limits + asking, real))
        tl.store(visitors + count + tl.cumsum(hits.to(tl.int32), 0) - 1, asking, hits)
        count += tl.sum(hits.to(tl.int32))
    tl.store(n_visitors + block, count)


@triton.jit(do_not_specialize=["capacity"])
def _revisit(
    query_codes: tl.tensor,
    codes: tl.tensor,
    biases: tl.tensor,
    scores: tl.tensor,
    limits: tl.tensor,
    visitors: tl.tensor,
    n_visitors: tl.tensor,
    chosen: tl.tensor,
    counts: tl.tensor,
    n_queries: tl.tensor,
    capacity: tl.tensor,
    width: tl.tensor,
    STEP: tl.constexpr,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Score a block for its visitors alone, and add the rows within their limits to their lists."""
    block = tl.program_id(1)
    places = block * ROWS + tl.arange(0, ROWS)
    count = tl.load(n_visitors + block)
    for start in range(tl.program_id(0) * QUERIES, count, tl.num_programs(0) * QUERIES):
        slots = start + tl.arange(0, QUERIES)
        asking = tl.load(visitors + block * n_queries + slots, slots < count, 0)
        if scores is None:
            tile = product_scores(query_codes, asking, codes, biases, places, width, STEP)
        else:
            tile = tl.load(scores + places[None, :] * n_queries + asking[:, None])
        hits = (tile <= tl.load(limits + asking)[:, None]) & (slots < count)[:, None]
        # Hits are rare, so pack them into words and take each word's lowest bit in turn.
        hits = tl.reshape(hits, (QUERIES, ROWS // 32, 32)).to(tl.int32)
        words, n_hits = tl.sum(hits << tl.arange(0, 32)[None, None, :], 2), tl.sum(hits, 2)
        asking = tl.broadcast_to(asking[:, None], words.shape)
        spots = tl.atomic_add(counts + asking, n_hits, n_hits > 0, sem="relaxed")
        for _ in range(tl.max(tl.where(spots < capacity, n_hits, 0))):
            bits = words & -words
            exponents = (bits.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127
            lanes = tl.arange(0, ROWS // 32)[None, :] * 32 + exponents
            rows = lanes * tl.num_programs(1) + block  # see `screen.interleave`
            tl.store(chosen + asking * capacity + spots, rows, (bits != 0) & (spots < capacity))
            words, spots = words ^ bits, spots + 1


@triton.jit(do_not_specialize=["capacity", "k"])
def _rank(
    distances: tl.tensor,
    chosen: tl.tensor,
    counts: tl.tensor,
    best_distances: tl.tensor,
    best_rows: tl.tensor,
    capacity: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """A candidate's place is the number that come before it by (distance, row)."""
    query = tl.program_id(0)
    distances, chosen = distances + query * capacity, chosen + query * capacity
    count = tl.load(counts + query)
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        slots = start + tl.arange(0, ROWS)
        distance = tl.load(distances + slots, slots < count, float("inf"))
        row = tl.load(chosen + slots, slots < count)
        ranks = tl.where(slots < count, 0, k)
        done = 0
        while done < count and tl.min(ranks) < k:
            others = done + tl.arange(0, ROWS)
            rival = tl.load(distances + others, others < count, float("inf"))[:, None]
            earlier = tl.load(chosen + others, others < count)[:, None] < row[None, :]
            before = (rival < distance[None, :]) | ((rival == distance[None, :]) & earlier)
            ranks += tl.sum(before.to(tl.int32), 0)
            done += ROWS
        tl.store(best_distances + query * k + ranks, distance, ranks < k)
        tl.store(best_rows + query * k + ranks, row, ranks < k)


def rows_within(
    found: Sweep,
    query_codes: torch.Tensor,
    codes: torch.Tensor,
    biases: torch.Tensor,
    limits: torch.Tensor,
    capacity: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each query's rows that score within its limit, in no order, and how many there are.

    A count may exceed `capacity`; that list is incomplete.
    """
    (n_blocks, n_padded), n_queries = found.minima.shape, len(limits)
    limits = torch.nn.functional.pad(limits, (0, n_padded - n_queries), value=lowest(limits.dtype))
    visitors = torch.empty_like(found.minima, dtype=torch.int32)
    n_visitors = visitors.new_empty(n_blocks)
    _list_visitors[(n_blocks,)](
        found.minima, limits, visitors, n_visitors, n_padded, LISTED_AT_ONCE
    )
    chosen, counts = visitors.new_empty((n_queries, capacity)), visitors.new_zeros(n_queries)
    step = tiles.step_of(codes) if found.scores is None else 0
    width = codes.shape[1] if found.scores is None else 0
    _revisit[shares_of(n_blocks, triton.cdiv(n_queries, REVISITED_AT_ONCE)), n_blocks](
        query_codes, codes, biases, found.scores, limits, visitors, n_visitors, chosen, counts,
        n_padded, capacity, width, step, REVISITED_AT_ONCE, tiles.BLOCK_ROWS,
        num_stages=1 if tiles.is_narrow(codes) else 3,
    )  # fmt: skip
    return chosen, counts


def lowest(dtype: torch.dtype) -> float:
    """A limit that no score is within."""
    return -torch.inf if dtype.is_floating_point else torch.iinfo(dtype).min


def best_of(
    distances: torch.Tensor, chosen: torch.Tensor, counts: torch.Tensor, k: int, shares: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The k best candidates in order. Where there are fewer, the rest are at infinity."""
    best = distances.new_full((len(chosen), k), torch.inf)
    rows = torch.zeros_like(best, dtype=torch.int64)
    _rank[len(chosen), shares](
        distances, chosen, counts, best, rows, chosen.shape[1], k, RANKED_AT_ONCE, num_warps=1
    )
    return best, rows
