# Everything above the primitives, compiled once for each instruction set. A file uses only
# those listed before it. Kernels are serial, take ranges and release the GIL.
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree as free
from cpython.mem cimport PyMem_RawMalloc as malloc
from cpython.mem cimport PyMem_RawRealloc as realloc
from cpython.time cimport monotonic
from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON
from libc.math cimport INFINITY, fabs, floor, frexp, ldexp, nextafter, pow, sqrt
from libc.stdint cimport (
    INT32_MAX, INT32_MIN, int8_t, int16_t, int32_t, int64_t,
    uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset

import numpy as np

from knnkern._kernels.cpu import l2_bytes

cnp.import_array()

include "support.pxi"
include "rows.pxi"
include "bytes.pxi"
include "exact.pxi"
include "sort.pxi"
include "best.pxi"
include "screen.pxi"
include "pack.pxi"
include "bound.pxi"
include "tile.pxi"
include "tree_build.pxi"
include "store.pxi"
include "collect.pxi"
include "scan.pxi"
include "tree_walk.pxi"
include "scratch.pxi"
include "search.pxi"
include "matrix.pxi"
