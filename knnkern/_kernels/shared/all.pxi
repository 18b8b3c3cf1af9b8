# Everything above the primitives, compiled once for each instruction set. A file uses only
# those listed before it. Kernels take ranges, which the pool shares out, and hold no GIL.
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree as free
from cpython.mem cimport PyMem_RawMalloc as malloc
from cpython.mem cimport PyMem_RawRealloc as realloc
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN, FLT_EPSILON, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, NAN, fabs, floor, fma, frexp, ldexp, nextafter, pow, powf, sqrt
from libc.stdint cimport (
    INT32_MAX, INT32_MIN, INT64_MAX, int8_t, int16_t, int32_t, int64_t,
    uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset

from knnkern._kernels.metrics cimport (
    CHEBYSHEV, COSINE, EUCLIDEAN, HAMMING, HAMMING_BITS, INNER_PRODUCT, MANHATTAN, MINKOWSKI,
    SQEUCLIDEAN, Metric,
)
from knnkern._kernels.pool cimport CACHE_LINE, Buffer, Seat, Task, enter, leave, poll, share

import numpy as np

from knnkern._kernels.cpu import l2_bytes

cnp.import_array()

include "support.pxi"
include "rows.pxi"
include "copy.pxi"
include "bytes.pxi"
include "sums.pxi"
include "powers.pxi"
include "exact.pxi"
include "check.pxi"
include "sort.pxi"
include "best.pxi"
include "lines.pxi"
include "screen.pxi"
include "encode.pxi"
include "columns.pxi"
include "pack.pxi"
include "narrow.pxi"
include "bound.pxi"
include "tile.pxi"
include "tree_build.pxi"
include "tree_plant.pxi"
include "store.pxi"
include "collect.pxi"
include "candidates.pxi"
include "verify.pxi"
include "together.pxi"
include "sweep.pxi"
include "repack.pxi"
include "pilot.pxi"
include "scan.pxi"
include "abreast.pxi"
include "tree_walk.pxi"
include "routes.pxi"
include "search.pxi"
include "entries.pxi"
include "matrix.pxi"
