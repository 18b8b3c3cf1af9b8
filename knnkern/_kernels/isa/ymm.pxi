# What the 256-bit x86 levels share: everything but the dot products.
from libc.stdint cimport int32_t, uint16_t, uint64_t

include "vectors.pxi"

cdef enum:
    LANES = 8
    WIDE_LANES = 4
    TILE_STRIPS = 2
    DOT_ROW_OFFSET = 0

cdef extern from "<immintrin.h>" nogil:
    ctypedef long long __m128i
    ctypedef long long __m256i
    ctypedef float __m128
    enum: _CMP_LE_OQ, _CMP_NEQ_OQ

    vi32 splat_i32 "(vi32)_mm256_set1_epi32"(int32_t)
    vu64 splat_u64 "(vu64)_mm256_set1_epi64x"(uint64_t)
    vf32 splat_f32 "_mm256_set1_ps"(float)
    vf64 splat_f64 "_mm256_set1_pd"(double)
    vf32 min_f32 "_mm256_min_ps"(vf32, vf32)
    vf64 min_f64 "_mm256_min_pd"(vf64, vf64)
    vf32 max_f32 "_mm256_max_ps"(vf32, vf32)
    vf64 max_f64 "_mm256_max_pd"(vf64, vf64)
    vf64 sqrt_f64 "_mm256_sqrt_pd"(vf64)
    vf32 sqrt_f32 "_mm256_sqrt_ps"(vf32)
    vf32 fma_f32 "_mm256_fmadd_ps"(vf32, vf32, vf32)
    vf64 fma_f64 "_mm256_fmadd_pd"(vf64, vf64, vf64)

    __m256i _mm256_madd_epi16(__m256i, __m256i)
    __m256i _mm256_srli_epi16(__m256i, int)
    __m256i _mm256_sad_epu8(__m256i, __m256i)
    __m256i _mm256_max_epu8(__m256i, __m256i)
    __m256i _mm256_min_epu8(__m256i, __m256i)
    __m256i _mm256_min_epi32(__m256i, __m256i)
    __m256i _mm256_max_epi32(__m256i, __m256i)
    __m128i _mm_cvtsi32_si128(int)
    __m128i _mm_cvtepu8_epi32(__m128i)
    vf64 _mm256_cvtepi32_pd(__m128i)
    __m256i _mm256_shuffle_epi8(__m256i, __m256i)
    __m256i _mm256_cmpgt_epi32(__m256i, __m256i)
    __m256i _mm256_cmpgt_epi64(__m256i, __m256i)
    __m256i _mm256_permute4x64_epi64(__m256i, int)
    __m256i _mm256_setr_epi64x(long long, long long, long long, long long)
    __m256i _mm256_setr_epi32(int, ...)
    __m128i _mm256_castsi256_si128(__m256i)
    vf32 _mm256_shuffle_ps(vf32, vf32, int)
    vf32 _mm256_cmp_ps(vf32, vf32, int)
    vf64 _mm256_cmp_pd(vf64, vf64, int)
    vf32 _mm256_and_ps(vf32, vf32)
    vf64 _mm256_and_pd(vf64, vf64)
    unsigned _mm256_movemask_ps(vf32)
    unsigned _mm256_movemask_pd(vf64)
    vf64 _mm256_permute2f128_pd(vf64, vf64, int)
    vf32 _mm256_unpacklo_ps(vf32, vf32)
    vf32 _mm256_unpackhi_ps(vf32, vf32)
    vf64 _mm256_unpacklo_pd(vf64, vf64)
    vf64 _mm256_unpackhi_pd(vf64, vf64)
    vf64 _mm256_cvtps_pd(__m128)
    vf32 _mm256_cvtph_ps(__m128i)
    __m128i _mm_loadu_si128(const __m128i*)
    __m128 _mm256_cvtpd_ps(vf64)
    vf32 _mm256_set_m128(__m128, __m128)
    __m256i _mm256_permutevar8x32_epi32(__m256i, __m256i)
    vf32 _mm256_maskload_ps(const float*, __m256i)
    __m128 _mm_loadu_ps(const float*)
    __m128 _mm_maskload_ps(const float*, __m128i)
    vf64 _mm256_maskload_pd(const double*, __m256i)
    void _mm_storel_epi64(__m128i*, __m128i)
    void _mm_storeu_si128(__m128i*, __m128i)


cdef inline vi32 add_squares(vi32 total, vu64 a) noexcept nogil:
    cdef __m256i even = <__m256i>(<vi32>a & splat_i32(0x00FF00FF))
    cdef __m256i odd = _mm256_srli_epi16(<__m256i>a, 8)
    return total + (<vi32>_mm256_madd_epi16(even, even) + <vi32>_mm256_madd_epi16(odd, odd))

cdef inline vu64 sad(vu64 a, vu64 b) noexcept nogil:
    return <vu64>_mm256_sad_epu8(<__m256i>a, <__m256i>b)

cdef inline vu64 max_u8(vu64 a, vu64 b) noexcept nogil:
    return <vu64>_mm256_max_epu8(<__m256i>a, <__m256i>b)

cdef inline vu64 min_u8(vu64 a, vu64 b) noexcept nogil:
    return <vu64>_mm256_min_epu8(<__m256i>a, <__m256i>b)

cdef inline vu64 popcount(vu64 bits) noexcept nogil:
    # Each nibble's count is looked up in a table of 16 bytes. One table gives 4 more than the
    # count and the other 4 minus it, so that their difference adds the two.
    cdef long long low = 0x0302020102010100LL, high = 0x0403030203020201LL
    cdef vu64 counts = <vu64>_mm256_setr_epi64x(low, high, low, high)
    cdef vu64 nibble = splat_u64(0x0F0F0F0F0F0F0F0FULL), four = splat_u64(0x0404040404040404ULL)
    return sad(
        <vu64>_mm256_shuffle_epi8(<__m256i>(four + counts), <__m256i>(bits & nibble)),
        <vu64>_mm256_shuffle_epi8(<__m256i>(four - counts), <__m256i>((bits >> 4) & nibble)),
    )

cdef inline vi32 min_i32(vi32 a, vi32 b) noexcept nogil:
    return <vi32>_mm256_min_epi32(<__m256i>a, <__m256i>b)

cdef inline vi32 max_i32(vi32 a, vi32 b) noexcept nogil:
    return <vi32>_mm256_max_epi32(<__m256i>a, <__m256i>b)

cdef inline vi32 shuffle(vi32 a, vi32 lanes) noexcept nogil:
    return <vi32>_mm256_permutevar8x32_epi32(<__m256i>a, <__m256i>lanes)

cdef inline vf32 abs_f32(vf32 a) noexcept nogil:
    return _mm256_and_ps(a, <vf32>splat_i32(0x7FFFFFFF))

cdef inline vf64 abs_f64(vf64 a) noexcept nogil:
    return _mm256_and_pd(a, <vf64>splat_u64(0x7FFFFFFFFFFFFFFFULL))

cdef inline vf32 unequal_f32(vf32 a, vf32 b) noexcept nogil:
    return _mm256_and_ps(_mm256_cmp_ps(a, b, _CMP_NEQ_OQ), splat_f32(1))

cdef inline vf64 unequal_f64(vf64 a, vf64 b) noexcept nogil:
    return _mm256_and_pd(_mm256_cmp_pd(a, b, _CMP_NEQ_OQ), splat_f64(1))

cdef inline unsigned at_most_i32(vi32 a, int32_t limit) noexcept nogil:
    return 255 ^ _mm256_movemask_ps(<vf32>_mm256_cmpgt_epi32(<__m256i>a, <__m256i>splat_i32(limit)))

cdef inline unsigned at_most_f32(vf32 a, float limit) noexcept nogil:
    return _mm256_movemask_ps(_mm256_cmp_ps(a, splat_f32(limit), _CMP_LE_OQ))

cdef inline unsigned at_most_f64(vf64 a, double limit) noexcept nogil:
    return _mm256_movemask_pd(_mm256_cmp_pd(a, splat_f64(limit), _CMP_LE_OQ))

cdef inline vi32 narrow_u64(vu64 a, vu64 b) noexcept nogil:
    cdef vf32 halves = _mm256_shuffle_ps(<vf32>a, <vf32>b, 0b10001000)
    return <vi32>_mm256_permute4x64_epi64(<__m256i>halves, 0b11011000)

cdef inline void interleave(vi32 a, vi32 b, vi32* out, bint wide) noexcept nogil:
    cdef vf64 low, high
    if wide:
        low, high = _mm256_unpacklo_pd(<vf64>a, <vf64>b), _mm256_unpackhi_pd(<vf64>a, <vf64>b)
    else:
        low = <vf64>_mm256_unpacklo_ps(<vf32>a, <vf32>b)
        high = <vf64>_mm256_unpackhi_ps(<vf32>a, <vf32>b)
    out[0] = <vi32>_mm256_permute2f128_pd(low, high, 0x20)
    out[1] = <vi32>_mm256_permute2f128_pd(low, high, 0x31)

cdef inline vf64 widen_u8(uint64_t word) noexcept nogil:
    return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(<int>word)))

cdef inline vf32 widen_f16(const uint16_t* cells) noexcept nogil:
    return _mm256_cvtph_ps(_mm_loadu_si128(<const __m128i*>cells))

cdef inline vf64 widen_f32(const float* cells) noexcept nogil:
    return _mm256_cvtps_pd(_mm_loadu_ps(cells))

cdef inline __m256i lanes_below(int n) noexcept nogil:
    return _mm256_cmpgt_epi32(<__m256i>splat_i32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))

cdef inline vf64 first_f32(const float* cells, int n) noexcept nogil:
    return _mm256_cvtps_pd(_mm_maskload_ps(cells, _mm256_castsi256_si128(lanes_below(n))))

cdef inline vf64 first_f64(const double* cells, int n) noexcept nogil:
    cdef __m256i lanes = _mm256_setr_epi64x(0, 1, 2, 3)
    return _mm256_maskload_pd(cells, _mm256_cmpgt_epi64(<__m256i>splat_u64(n), lanes))

cdef inline vf32 first_singles(const float* cells, int n) noexcept nogil:
    return _mm256_maskload_ps(cells, lanes_below(n))

cdef inline vf32 narrow_f64(vf64 a, vf64 b) noexcept nogil:
    return _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a))

cdef inline void store_low_bytes(char* out, vf32 a) noexcept nogil:
    cdef __m256i low = _mm256_shuffle_epi8(<__m256i>a, <__m256i>splat_i32(0x0C080400))
    low = _mm256_permutevar8x32_epi32(low, <__m256i>splat_u64(4ULL << 32))
    _mm_storel_epi64(<__m128i*>out, _mm256_castsi256_si128(low))

cdef inline void store_low_shorts(char* out, vf32 a) noexcept nogil:
    cdef __m256i low = _mm256_shuffle_epi8(<__m256i>a, <__m256i>splat_u64(0x0D0C090805040100))
    _mm_storeu_si128(<__m128i*>out, _mm256_castsi256_si128(_mm256_permute4x64_epi64(low, 0b1000)))
