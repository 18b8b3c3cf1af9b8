"""AVX-512 with VNNI and VPOPCNTDQ. portable.pyx says what each primitive does."""
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t

include "vectors.pxi"

ISA = "avx512"

cdef enum:
    LANES = 16
    WIDE_LANES = 8
    TILE_QUERIES = 6
    TILE_STRIPS = 4
    DOT_ROW_OFFSET = 0
    NARROW_DOT_PAYS = 0

cdef extern from "<immintrin.h>" nogil:
    ctypedef long long __m128i
    ctypedef long long __m256i
    ctypedef long long __m512i
    ctypedef float __m256
    enum: _CMP_LE_OQ, _CMP_NEQ_OQ

    vi32 splat_i32 "(vi32)_mm512_set1_epi32"(int32_t)
    vu64 splat_u64 "(vu64)_mm512_set1_epi64"(uint64_t)
    vf32 splat_f32 "_mm512_set1_ps"(float)
    vf64 splat_f64 "_mm512_set1_pd"(double)
    vf32 min_f32 "_mm512_min_ps"(vf32, vf32)
    vf64 min_f64 "_mm512_min_pd"(vf64, vf64)
    vf32 max_f32 "_mm512_max_ps"(vf32, vf32)
    vf64 max_f64 "_mm512_max_pd"(vf64, vf64)
    vf32 abs_f32 "_mm512_abs_ps"(vf32)
    vf64 abs_f64 "_mm512_abs_pd"(vf64)
    vf64 sqrt_f64 "_mm512_sqrt_pd"(vf64)
    vf32 sqrt_f32 "_mm512_sqrt_ps"(vf32)
    vf32 fma_f32 "_mm512_fmadd_ps"(vf32, vf32, vf32)
    vf64 fma_f64 "_mm512_fmadd_pd"(vf64, vf64, vf64)

    __m512i _mm512_dpbusd_epi32(__m512i, __m512i, __m512i)
    __m512i _mm512_dpwssd_epi32(__m512i, __m512i, __m512i)
    __m512i _mm512_srli_epi16(__m512i, int)
    __m512i _mm512_sad_epu8(__m512i, __m512i)
    __m512i _mm512_max_epu8(__m512i, __m512i)
    __m512i _mm512_min_epu8(__m512i, __m512i)
    __m512i _mm512_min_epi32(__m512i, __m512i)
    __m512i _mm512_max_epi32(__m512i, __m512i)
    __m512i _mm512_permutexvar_epi32(__m512i, __m512i)
    __m512i _mm512_mask_compress_epi32(__m512i, unsigned, __m512i)
    __m128i _mm_cvtsi64_si128(long long)
    __m512i _mm512_cvtepu8_epi64(__m128i)
    vf64 _mm512_cvtepi64_pd(__m512i)
    __m512i _mm512_popcnt_epi64(__m512i)
    __m512i _mm512_permutex2var_epi32(__m512i, __m512i, __m512i)
    __m512i _mm512_setr_epi32(int, ...)
    unsigned _mm512_cmple_epi32_mask(__m512i, __m512i)
    unsigned _mm512_cmp_ps_mask(vf32, vf32, int)
    unsigned _mm512_cmp_pd_mask(vf64, vf64, int)
    vf32 _mm512_maskz_mov_ps(unsigned, vf32)
    vf64 _mm512_maskz_mov_pd(unsigned, vf64)
    vf64 _mm512_cvtps_pd(__m256)
    vf32 _mm512_cvtph_ps(__m256i)
    __m256i _mm256_loadu_si256(const __m256i*)
    __m256 _mm512_cvtpd_ps(vf64)
    __m128i _mm512_cvtepi32_epi8(__m512i)
    __m256i _mm512_cvtepi32_epi16(__m512i)
    vf32 _mm512_castps256_ps512(__m256)
    vf32 _mm512_insertf32x8(vf32, __m256, int)
    vf32 _mm512_maskz_loadu_ps(unsigned, const float*)
    __m256 _mm256_loadu_ps(const float*)
    __m256 _mm256_maskz_loadu_ps(unsigned, const float*)
    vf64 _mm512_maskz_loadu_pd(unsigned, const double*)
    __m512i _mm512_maskz_loadu_epi8(uint64_t, const void*)
    void _mm_storeu_si128(__m128i*, __m128i)
    void _mm256_storeu_si256(__m256i*, __m256i)


cdef inline vi32 dot(vi32 total, vi32 rows, vi32 query) noexcept nogil:
    return <vi32>_mm512_dpbusd_epi32(<__m512i>total, <__m512i>rows, <__m512i>query)

cdef inline vi32 narrow_dot(vi32 total, vi32 r0, vi32 q0, vi32 r1, vi32 q1) noexcept nogil:
    return dot(dot(total, r0, q0), r1, q1)

cdef inline vi32 dot_shorts(vi32 total, vi32 a, vi32 b) noexcept nogil:
    return <vi32>_mm512_dpwssd_epi32(<__m512i>total, <__m512i>a, <__m512i>b)

cdef inline vi32 add_squares(vi32 total, vu64 a) noexcept nogil:
    cdef vi32 even = <vi32>a & splat_i32(0x00FF00FF), odd = <vi32>_mm512_srli_epi16(<__m512i>a, 8)
    return dot_shorts(dot_shorts(total, even, even), odd, odd)

cdef inline vu64 sad(vu64 a, vu64 b) noexcept nogil:
    return <vu64>_mm512_sad_epu8(<__m512i>a, <__m512i>b)

cdef inline vu64 max_u8(vu64 a, vu64 b) noexcept nogil:
    return <vu64>_mm512_max_epu8(<__m512i>a, <__m512i>b)

cdef inline vu64 min_u8(vu64 a, vu64 b) noexcept nogil:
    return <vu64>_mm512_min_epu8(<__m512i>a, <__m512i>b)

cdef inline vu64 popcount(vu64 bits) noexcept nogil:
    return <vu64>_mm512_popcnt_epi64(<__m512i>bits)

cdef inline vi32 min_i32(vi32 a, vi32 b) noexcept nogil:
    return <vi32>_mm512_min_epi32(<__m512i>a, <__m512i>b)

cdef inline vi32 max_i32(vi32 a, vi32 b) noexcept nogil:
    return <vi32>_mm512_max_epi32(<__m512i>a, <__m512i>b)

cdef inline vi32 shuffle(vi32 a, vi32 lanes) noexcept nogil:
    return <vi32>_mm512_permutexvar_epi32(<__m512i>lanes, <__m512i>a)

cdef inline vi32 compress(vi32 a, unsigned kept) noexcept nogil:
    return <vi32>_mm512_mask_compress_epi32(<__m512i>a, kept, <__m512i>a)

cdef inline vf32 unequal_f32(vf32 a, vf32 b) noexcept nogil:
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, b, _CMP_NEQ_OQ), splat_f32(1))

cdef inline vf64 unequal_f64(vf64 a, vf64 b) noexcept nogil:
    return _mm512_maskz_mov_pd(_mm512_cmp_pd_mask(a, b, _CMP_NEQ_OQ), splat_f64(1))

cdef inline unsigned at_most_i32(vi32 a, int32_t limit) noexcept nogil:
    return _mm512_cmple_epi32_mask(<__m512i>a, <__m512i>splat_i32(limit))

cdef inline unsigned at_most_f32(vf32 a, float limit) noexcept nogil:
    return _mm512_cmp_ps_mask(a, splat_f32(limit), _CMP_LE_OQ)

cdef inline unsigned at_most_f64(vf64 a, double limit) noexcept nogil:
    return _mm512_cmp_pd_mask(a, splat_f64(limit), _CMP_LE_OQ)

cdef inline vi32 narrow_u64(vu64 a, vu64 b) noexcept nogil:
    cdef __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
    return <vi32>_mm512_permutex2var_epi32(<__m512i>a, even, <__m512i>b)

cdef inline void interleave(vi32 a, vi32 b, vi32* out, bint wide) noexcept nogil:
    cdef vi32 low = <vi32>(
        _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23) if wide
        else _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
    )
    out[0] = <vi32>_mm512_permutex2var_epi32(<__m512i>a, <__m512i>low, <__m512i>b)
    out[1] = <vi32>_mm512_permutex2var_epi32(<__m512i>a, <__m512i>(low + splat_i32(8)), <__m512i>b)

cdef inline vf64 widen_u8(uint64_t word) noexcept nogil:
    return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_cvtsi64_si128(word)))

cdef inline vf32 widen_f16(const uint16_t* cells) noexcept nogil:
    return _mm512_cvtph_ps(_mm256_loadu_si256(<const __m256i*>cells))

cdef inline vf64 widen_f32(const float* cells) noexcept nogil:
    return _mm512_cvtps_pd(_mm256_loadu_ps(cells))

cdef inline vf64 first_f32(const float* cells, int n) noexcept nogil:
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps((1 << n) - 1, cells))

cdef inline vf64 first_f64(const double* cells, int n) noexcept nogil:
    return _mm512_maskz_loadu_pd((1 << n) - 1, cells)

cdef inline vu64 first_u8(const uint8_t* cells, int n) noexcept nogil:
    return <vu64>_mm512_maskz_loadu_epi8((1ULL << n) - 1, cells)

cdef inline vf32 first_singles(const float* cells, int n) noexcept nogil:
    return _mm512_maskz_loadu_ps((1 << n) - 1, cells)

cdef inline vf32 narrow_f64(vf64 a, vf64 b) noexcept nogil:
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1)

cdef inline void store_low_bytes(char* out, vf32 a) noexcept nogil:
    _mm_storeu_si128(<__m128i*>out, _mm512_cvtepi32_epi8(<__m512i>a))

cdef inline void store_low_shorts(char* out, vf32 a) noexcept nogil:
    _mm256_storeu_si256(<__m256i*>out, _mm512_cvtepi32_epi16(<__m512i>a))


include "../shared/all.pxi"
