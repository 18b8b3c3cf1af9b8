"""AVX2 with FMA. portable.pyx says what each primitive does."""
include "ymm.pxi"

ISA = "avx2"

cdef enum:
    TILE_QUERIES = 4  # the dot product needs registers of its own
    NARROW_DOT_PAYS = 1

cdef extern from "<immintrin.h>" nogil:
    __m256i _mm256_maddubs_epi16(__m256i, __m256i)
    __m256i _mm256_add_epi16(__m256i, __m256i)


cdef inline vi32 add_pairs(vi32 total, __m256i shorts) noexcept nogil:
    return total + <vi32>_mm256_madd_epi16(shorts, <__m256i>splat_i32(0x00010001))

cdef inline vi32 dot(vi32 total, vi32 rows, vi32 query) noexcept nogil:
    # maddubs saturates on two full products, so give it one at a time.
    cdef vi32 even = rows & splat_i32(0x00FF00FF)
    total = add_pairs(total, _mm256_maddubs_epi16(<__m256i>even, <__m256i>query))
    return add_pairs(total, _mm256_maddubs_epi16(<__m256i>(rows ^ even), <__m256i>query))

cdef inline vi32 narrow_dot(vi32 total, vi32 r0, vi32 q0, vi32 r1, vi32 q1) noexcept nogil:
    # Four products of 7-bit codes fit in 16 bits: 4 * 127 * 64 < 2**15.
    return add_pairs(total, _mm256_add_epi16(
        _mm256_maddubs_epi16(<__m256i>r0, <__m256i>q0),
        _mm256_maddubs_epi16(<__m256i>r1, <__m256i>q1),
    ))


include "unmasked.pxi"
include "../shared/all.pxi"
