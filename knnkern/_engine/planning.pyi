from typing import NamedTuple

from knnkern._engine.segments import Segment, Settings

NEIGHBOR_BYTES: int
AMPLE_STRETCH: int
TYPICAL_IN_RADIUS: int

class Plan(NamedTuple):
    route: int
    n_threads: int
    split_rows: bool
    shortest: int
    longest: int

def plan(
    segments: tuple[Segment, ...], settings: Settings, n_queries: int, k: int | None
) -> Plan: ...
def gathering_pays(
    segments: tuple[Segment, ...], settings: Settings, n_queries: int, k: int | None, share: float
) -> bool: ...
