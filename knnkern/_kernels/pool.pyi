from collections.abc import Callable, Sequence
from typing import TypeVar

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

def count_helpers() -> int: ...
def release_scratch() -> None: ...
def run_tasks(
    function: Callable[[_Task], _Result], tasks: Sequence[_Task], n_threads: int
) -> list[_Result]: ...
