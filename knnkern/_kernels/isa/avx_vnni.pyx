"""AVX2 with the 256-bit VNNI dot product. portable.pyx says what each primitive does."""
include "ymm.pxi"

ISA = "avx_vnni"

cdef enum:
    TILE_QUERIES = 6
    NARROW_DOT_PAYS = 0

cdef extern from "<immintrin.h>" nogil:
    __m256i _mm256_dpbusd_avx_epi32(__m256i, __m256i, __m256i)
    __m256i _mm256_dpwssd_avx_epi32(__m256i, __m256i, __m256i)


cdef inline vi32 dot(vi32 total, vi32 rows, vi32 query) noexcept nogil:
    return <vi32>_mm256_dpbusd_avx_epi32(<__m256i>total, <__m256i>rows, <__m256i>query)

cdef inline vi32 narrow_dot(vi32 total, vi32 r0, vi32 q0, vi32 r1, vi32 q1) noexcept nogil:
    return dot(dot(total, r0, q0), r1, q1)

cdef inline vi32 dot_shorts(vi32 total, vi32 a, vi32 b) noexcept nogil:
    return <vi32>_mm256_dpwssd_avx_epi32(<__m256i>total, <__m256i>a, <__m256i>b)


include "unmasked.pxi"
include "../shared/all.pxi"
