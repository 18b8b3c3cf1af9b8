"""AVX2 with FMA. portable.pyx says what each primitive does."""
include "ymm.pxi"

ISA = "avx2"

cdef enum:
    TILE_QUERIES = 4  # the dot product needs registers of its own
    NARROW_DOT_PAYS = 1

cdef extern from "<immintrin.h>" nogil:
    __m256i _mm256_maddubs_epi16(__m256i, __m256i)
    __m256i _mm256_slli_epi16(__m256i, int)
    __m256i _mm256_srai_epi16(__m256i, int)
    __m256i _mm256_add_epi16(__m256i, __m256i)


cdef inline vi32 dot(vi32 total, vi32 rows, vi32 query) noexcept nogil:
    # maddubs saturates on two full products, so widen both sides. The tile shares that work.
    cdef __m256i even_rows = <__m256i>(rows & splat_i32(0x00FF00FF))
    cdef __m256i even_query = _mm256_srai_epi16(_mm256_slli_epi16(<__m256i>query, 8), 8)
    total += <vi32>_mm256_madd_epi16(even_rows, even_query)
    return total + <vi32>_mm256_madd_epi16(
        _mm256_srli_epi16(<__m256i>rows, 8), _mm256_srai_epi16(<__m256i>query, 8)
    )

cdef inline vi32 narrow_dot(vi32 total, vi32 r0, vi32 q0, vi32 r1, vi32 q1) noexcept nogil:
    cdef __m256i shorts = _mm256_add_epi16(
        _mm256_maddubs_epi16(<__m256i>r0, <__m256i>q0),
        _mm256_maddubs_epi16(<__m256i>r1, <__m256i>q1),
    )
    return total + <vi32>_mm256_madd_epi16(shorts, <__m256i>splat_i32(0x00010001))

cdef inline vi32 dot_shorts(vi32 total, vi32 a, vi32 b) noexcept nogil:
    return <vi32>(<vu32>total + <vu32>_mm256_madd_epi16(<__m256i>a, <__m256i>b))


include "unmasked.pxi"
include "../shared/all.pxi"
