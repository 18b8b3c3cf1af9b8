"""Searching one run of rows: by a screen where that works, else by measuring every row."""

import functools
from collections.abc import Callable

import torch
import triton

from knnkern import _kernels
from knnkern._engine.cuda import collect, exact, tiles
from knnkern._engine.cuda.exact import Rows
from knnkern._engine.cuda.screen import MAX_BYTE_COLUMNS, Screen
from knnkern._engine.metrics import Metric
from knnkern._engine.threads import split

Best = tuple[torch.Tensor, torch.Tensor]

# Scratch memory for one batch of queries. It also keeps the kernels' offsets within 32 bits.
SCRATCH_BYTES = 2**31
SAMPLE_ROWS = 1024
# With fewer rows, or a larger k, a screen saves less than it costs.
MIN_SCREENED_ROWS, MIN_ROWS_PER_NEIGHBOR, MAX_SCREENED_K = 1024, 16, 2048
# A query that lets more rows through than this, beyond a few times k, has defeated the screen.
SPARE_CANDIDATES = 4096
# Bytes multiply twice as fast as float16, but let more rows through, the more so the more
# columns there are. They pay from this many rows a column, or where they lose nothing.
BYTES_PAY_FROM = 256
# The first limit is taken among this many groups of rows for each row wanted, so that few of
# the best share a group.
GROUPS_PER_ROW = 4


def scratch_bytes(device: torch.device) -> int:
    return min(SCRATCH_BYTES, torch.cuda.get_device_properties(device).total_memory // 8)


def _take(queries: Rows, which: slice | torch.Tensor) -> Rows:
    return Rows(queries.cells[which], None if queries.units is None else queries.units[which])


class Part:
    def __init__(self, cells: torch.Tensor, metric: Metric) -> None:
        self.rows, self.metric = exact.prepare_rows(cells, metric.name), metric.name
        self.n_rows, n_features = cells.shape
        self._screens: list[Callable[[], Screen]] = []
        if self.n_rows < MIN_SCREENED_ROWS:
            return
        sample = cells[:: max(1, self.n_rows // SAMPLE_ROWS)][:SAMPLE_ROWS]
        centre, scale = _kernels.active.fit_byte_grid(sample.cpu().numpy(), metric.code)
        lossless = scale == 1 and (centre == 128).all() and metric.name != "inner_product"
        bytes_pay = lossless or self.n_rows >= BYTES_PAY_FROM * n_features
        dtypes = [torch.float16]
        if metric.name == "manhattan":
            dtypes = [torch.int8]
        elif bytes_pay and n_features <= MAX_BYTE_COLUMNS:
            dtypes = [torch.int8, torch.float16]
        grid = (torch.from_numpy(centre).to(cells.device), scale)
        # A finer screen is built when a query first needs it.
        self._screens = [
            functools.cache(functools.partial(Screen, self.rows, self.metric, *grid, dtype))
            for dtype in dtypes
        ]
        self._screens[0]()

    def find(self, queries: Rows, k: int, allowed: torch.Tensor | None, level: int = 0) -> Best:
        """The k best allowed rows, filled up with infinite distances where there are fewer."""
        screens = self._screens[level:]
        if not screens or k > min(MAX_SCREENED_K, self.n_rows // MIN_ROWS_PER_NEIGHBOR):
            # Picking holds a few copies of what it sorts.
            size = 8 * self.n_rows + 72 * min(self.n_rows, k * tiles.BLOCK_ROWS)
            measure = functools.partial(self._measure_all, k=k, allowed=allowed)
            distances, rows = self._in_batches(measure, queries, size, exact.SHARING_QUERIES)
            return distances, rows
        screen = screens[0]()
        # A few more than k, since a clamped row can seem much nearer than it is.
        n_first = k + k // 4 + 2
        n_blocks, capacity = triton.cdiv(self.n_rows, tiles.BLOCK_ROWS), SPARE_CANDIDATES + 8 * k
        few_blocks = n_blocks < GROUPS_PER_ROW * n_first
        # L1's tile is too slow to run twice.
        keep = few_blocks or self.metric == "manhattan"
        size = 8 * n_blocks + 12 * capacity + 200 * k + 4 * keep * n_blocks * tiles.BLOCK_ROWS
        find = functools.partial(
            self._screen, screen, screen.biases(allowed), k, n_first, capacity, keep, few_blocks
        )
        distances, rows, defeated = self._in_batches(find, queries, size, tiles.QUERY_MULTIPLE)
        again = defeated.nonzero()[:, 0]
        if len(again):
            distances[again], rows[again] = self.find(_take(queries, again), k, allowed, level + 1)
        return distances, rows

    def _in_batches(
        self, find: Callable[[Rows], tuple], queries: Rows, bytes_each: int, multiple: int
    ) -> tuple[torch.Tensor, ...]:
        n_queries = len(queries.cells)
        most = max(1, scratch_bytes(queries.cells.device) // (bytes_each * multiple)) * multiple
        batches = split(n_queries, triton.cdiv(n_queries, most), multiple)
        found = [find(_take(queries, slice(*batch))) for batch in batches]
        return found[0] if len(found) == 1 else tuple(map(torch.cat, zip(*found, strict=True)))

    def _screen(
        self,
        screen: Screen,
        biases: torch.Tensor,
        k: int,
        n_first: int,
        capacity: int,
        keep: bool,
        few_blocks: bool,
        queries: Rows,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The k best, and which queries let too many rows through to get an answer.

        Any k measured rows give a distance that no neighbour exceeds. So measure the few with
        the best scores, and then every row that the bound cannot put beyond their k-th.
        """
        n_queries = len(queries.cells)
        probes = screen.probe(queries.cells)
        operands = (probes.codes.cells, screen.codes, biases)
        found = tiles.sweep(*operands, keep)
        shares = collect.shares_of(n_queries, capacity // exact.WARP_ROWS)

        def best_within(limits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
            chosen, counts = collect.rows_within(found, *operands, limits, capacity)
            defeated = counts > capacity
            counts.masked_fill_(defeated, 0)
            distances = exact.measure_chosen(
                queries, self.rows, chosen, counts, self.metric, shares
            )
            return *collect.best_of(distances, chosen, counts, k, shares), defeated

        first = _score_of_rank(found.scores if few_blocks else found.minima, n_first)
        distances, _, defeated = best_within(first[:n_queries].clamp(max=screen.ceiling))
        limits = screen.closed(screen.limits(probes, distances[:, -1]), defeated)
        distances, rows, defeated_later = best_within(limits)
        return distances, rows, defeated | defeated_later

    def _measure_all(self, queries: Rows, k: int, allowed: torch.Tensor | None) -> Best:
        n_queries, n_blocks = len(queries.cells), triton.cdiv(self.n_rows, tiles.BLOCK_ROWS)
        matrix = queries.cells.new_empty((n_queries, n_blocks * tiles.BLOCK_ROWS))
        exact.measure_all(queries, self.rows, self.metric, matrix)
        matrix[:, self.n_rows :] = torch.inf
        if allowed is not None:
            matrix[:, : self.n_rows].masked_fill_(~allowed, torch.inf)
        if k >= n_blocks:
            return least(matrix, None, k)
        # The k best rows lie in the blocks whose own best come first.
        minima = matrix.view(n_queries, n_blocks, -1).amin(2)
        starts = least(minima, None, k)[1].sort().values * tiles.BLOCK_ROWS
        rows = (starts[..., None] + torch.arange(tiles.BLOCK_ROWS, device=starts.device)).flatten(1)
        return least(matrix.gather(1, rows), rows, k)


def least(distances: torch.Tensor, rows: torch.Tensor | None, k: int) -> Best:
    """The k least of each line, ties to the earlier, with their `rows` or else their columns."""
    distances, order = (part[:, :k].contiguous() for part in distances.sort(stable=True))
    return distances, order if rows is None else rows.gather(1, order)


def _score_of_rank(scores: torch.Tensor, rank: int) -> torch.Tensor:
    """For each column, a score that at least `rank` lines are within, and not many more."""
    depth = max(1, len(scores) // (GROUPS_PER_ROW * rank))
    n_groups = len(scores) // depth
    groups = scores[: depth * n_groups].view(depth, n_groups, -1).amin(0)
    return groups.T.contiguous().sort().values[:, rank - 1]
