"""The compiled kernels. `active` is the module of the instruction set in use."""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, Any

from knnkern._kernels import cpu


def supported_isas() -> list[str]:
    """The levels that were built and that this CPU can run, slowest first."""
    return [
        name
        for name in cpu.instruction_sets()
        if importlib.util.find_spec(f"{__name__}.isa.{name}")
    ]


def load(name: str | None) -> Any:
    """Import the kernels of the named level, or of the fastest."""
    supported = supported_isas()
    if name and name not in supported:
        raise RuntimeError(
            f"KNNKERN_ISA={name!r} is not available on this CPU and build; "
            f"unset it, or choose from {', '.join(supported)}"
        )
    return importlib.import_module(f"{__name__}.isa.{name or supported[-1]}")


if TYPE_CHECKING:
    from knnkern._kernels.isa import portable as active
else:
    active = load(os.environ.get("KNNKERN_ISA"))
