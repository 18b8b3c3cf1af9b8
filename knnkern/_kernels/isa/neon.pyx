"""NEON with the dot product extension. portable.pyx says what each primitive does."""
from libc.stdint cimport int16_t, int32_t, uint16_t, uint64_t

include "vectors.pxi"

ISA = "neon"

cdef enum:
    LANES = 4
    WIDE_LANES = 2
    TILE_QUERIES = 6
    TILE_STRIPS = 4
    DOT_ROW_OFFSET = 128  # sdot takes signed bytes on both sides
    NARROW_DOT_PAYS = 0

cdef extern from "<arm_neon.h>" nogil:
    ctypedef long long int8x16_t
    ctypedef long long int16x4_t
    ctypedef long long uint8x16_t
    ctypedef long long uint32x4_t
    ctypedef long long uint16x4_t
    ctypedef long long float16x4_t
    ctypedef float float32x2_t

    vi32 splat_i32 "vdupq_n_s32"(int32_t)
    vu64 splat_u64 "vdupq_n_u64"(uint64_t)
    vf32 splat_f32 "vdupq_n_f32"(float)
    vf64 splat_f64 "vdupq_n_f64"(double)
    vi32 min_i32 "vminq_s32"(vi32, vi32)
    vi32 max_i32 "vmaxq_s32"(vi32, vi32)
    vf32 min_f32 "vminnmq_f32"(vf32, vf32)
    vf64 min_f64 "vminnmq_f64"(vf64, vf64)
    vf32 max_f32 "vmaxnmq_f32"(vf32, vf32)
    vf64 max_f64 "vmaxnmq_f64"(vf64, vf64)
    vf32 abs_f32 "vabsq_f32"(vf32)
    vf64 abs_f64 "vabsq_f64"(vf64)
    vf32 sqrt_f32 "vsqrtq_f32"(vf32)
    vf64 sqrt_f64 "vsqrtq_f64"(vf64)

    vi32 vdotq_s32(vi32, int8x16_t, int8x16_t)
    uint32x4_t vdotq_u32(uint32x4_t, uint8x16_t, uint8x16_t)
    vi32 vmlal_s16(vi32, int16x4_t, int16x4_t)
    int16x4_t vmovn_s32(vi32)
    int16x4_t vshrn_n_s32(vi32, int)
    void vst1_s16(int16_t*, int16x4_t)
    uint8x16_t vdupq_n_u8(int)
    uint8x16_t vabdq_u8(uint8x16_t, uint8x16_t)
    uint8x16_t vmaxq_u8(uint8x16_t, uint8x16_t)
    uint8x16_t vminq_u8(uint8x16_t, uint8x16_t)
    uint8x16_t vcntq_u8(uint8x16_t)
    vu64 vpaddlq_u32(uint32x4_t)
    vf32 vfmaq_f32(vf32, vf32, vf32)
    vf64 vfmaq_f64(vf64, vf64, vf64)
    uint32x4_t vceqq_f32(vf32, vf32)
    vu64 vceqq_f64(vf64, vf64)
    uint32x4_t vcleq_s32(vi32, vi32)
    uint32x4_t vcleq_f32(vf32, vf32)
    vu64 vcleq_f64(vf64, vf64)
    vi32 vzip1q_s32(vi32, vi32)
    vi32 vzip2q_s32(vi32, vi32)
    vu64 vzip1q_u64(vu64, vu64)
    vu64 vzip2q_u64(vu64, vu64)
    vi32 vuzp1q_s32(vi32, vi32)
    int32_t vaddvq_s32(vi32)
    uint64_t vaddvq_u64(vu64)
    vf64 vcvt_f64_f32(float32x2_t)
    vf32 vcvt_f32_f16(float16x4_t)
    uint16x4_t vld1_u16(const uint16_t*)
    float32x2_t vcvt_f32_f64(vf64)
    float32x2_t vld1_f32(const float*)
    vf32 vcvt_high_f32_f64(float32x2_t, vf64)
    uint8x16_t vqtbl1q_u8(uint8x16_t, uint8x16_t)
    int32_t vgetq_lane_s32(vi32, int)
    vf32 vsetq_lane_f32(float, vf32, int)
    vf64 vsetq_lane_f64(double, vf64, int)


cdef inline vi32 dot(vi32 total, vi32 rows, vi32 query) noexcept nogil:
    return vdotq_s32(total, <int8x16_t>(rows ^ <vi32>vdupq_n_u8(128)), <int8x16_t>query)

cdef inline vi32 narrow_dot(vi32 total, vi32 r0, vi32 q0, vi32 r1, vi32 q1) noexcept nogil:
    return dot(dot(total, r0, q0), r1, q1)

cdef inline vi32 dot_shorts(vi32 total, vi32 a, vi32 b) noexcept nogil:
    # The tile shares the narrowing.
    total = vmlal_s16(total, vmovn_s32(a), vmovn_s32(b))
    return vmlal_s16(total, vshrn_n_s32(a, 16), vshrn_n_s32(b, 16))

cdef inline vi32 add_squares(vi32 total, vu64 a) noexcept nogil:
    return <vi32>vdotq_u32(<uint32x4_t>total, <uint8x16_t>a, <uint8x16_t>a)

cdef inline vu64 add_bytes(uint8x16_t a) noexcept nogil:
    return vpaddlq_u32(vdotq_u32(<uint32x4_t>splat_i32(0), a, vdupq_n_u8(1)))

cdef inline vu64 sad(vu64 a, vu64 b) noexcept nogil:
    return add_bytes(vabdq_u8(<uint8x16_t>a, <uint8x16_t>b))

cdef inline vu64 max_u8(vu64 a, vu64 b) noexcept nogil:
    return <vu64>vmaxq_u8(<uint8x16_t>a, <uint8x16_t>b)

cdef inline vu64 min_u8(vu64 a, vu64 b) noexcept nogil:
    return <vu64>vminq_u8(<uint8x16_t>a, <uint8x16_t>b)

cdef inline vu64 popcount(vu64 bits) noexcept nogil:
    return add_bytes(vcntq_u8(<uint8x16_t>bits))

cdef inline vi32 shuffle(vi32 a, vi32 lanes) noexcept nogil:
    return <vi32>vqtbl1q_u8(<uint8x16_t>a, <uint8x16_t>(lanes * 0x04040404 + 0x03020100))

cdef inline vf32 fma_f32(vf32 a, vf32 b, vf32 c) noexcept nogil:
    return vfmaq_f32(c, a, b)

cdef inline vf64 fma_f64(vf64 a, vf64 b, vf64 c) noexcept nogil:
    return vfmaq_f64(c, a, b)

cdef inline vf32 unequal_f32(vf32 a, vf32 b) noexcept nogil:
    return <vf32>(~<vi32>vceqq_f32(a, b) & <vi32>splat_f32(1))

cdef inline vf64 unequal_f64(vf64 a, vf64 b) noexcept nogil:
    return <vf64>(~vceqq_f64(a, b) & <vu64>splat_f64(1))

cdef inline unsigned lane_bits(uint32x4_t flags) noexcept nogil:
    cdef int32_t[4] bits = [1, 2, 4, 8]
    return vaddvq_s32(<vi32>flags & (<vi32*>bits)[0])

cdef inline unsigned at_most_i32(vi32 a, int32_t limit) noexcept nogil:
    return lane_bits(vcleq_s32(a, splat_i32(limit)))

cdef inline unsigned at_most_f32(vf32 a, float limit) noexcept nogil:
    return lane_bits(vcleq_f32(a, splat_f32(limit)))

cdef inline unsigned at_most_f64(vf64 a, double limit) noexcept nogil:
    cdef uint64_t[2] bits = [1, 2]
    return <unsigned>vaddvq_u64(vcleq_f64(a, splat_f64(limit)) & (<vu64*>bits)[0])

cdef inline vi32 narrow_u64(vu64 a, vu64 b) noexcept nogil:
    return vuzp1q_s32(<vi32>a, <vi32>b)

cdef inline void interleave(vi32 a, vi32 b, vi32* out, bint wide) noexcept nogil:
    out[0] = <vi32>vzip1q_u64(<vu64>a, <vu64>b) if wide else vzip1q_s32(a, b)
    out[1] = <vi32>vzip2q_u64(<vu64>a, <vu64>b) if wide else vzip2q_s32(a, b)

cdef inline vf64 widen_u8(uint64_t word) noexcept nogil:
    return vsetq_lane_f64(word >> 8 & 255, splat_f64(word & 255), 1)

cdef inline vf32 widen_f16(const uint16_t* cells) noexcept nogil:
    return vcvt_f32_f16(<float16x4_t>vld1_u16(cells))

cdef inline vf64 widen_f32(const float* cells) noexcept nogil:
    return vcvt_f64_f32(vld1_f32(cells))

cdef inline vf64 first_f32(const float* cells, int n) noexcept nogil:
    return widen_f32(cells) if n == 2 else vsetq_lane_f64(cells[0] if n else 0, splat_f64(0), 0)

cdef inline vf64 first_f64(const double* cells, int n) noexcept nogil:
    return (<vf64*>cells)[0] if n == 2 else vsetq_lane_f64(cells[0] if n else 0, splat_f64(0), 0)

cdef inline vf32 first_singles(const float* cells, int n) noexcept nogil:
    cdef vf32 padded = splat_f32(0)
    if n > 0:
        padded = vsetq_lane_f32(cells[0], padded, 0)
    if n > 1:
        padded = vsetq_lane_f32(cells[1], padded, 1)
    return vsetq_lane_f32(cells[2], padded, 2) if n > 2 else padded

cdef inline vf32 narrow_f64(vf64 a, vf64 b) noexcept nogil:
    return vcvt_high_f32_f64(vcvt_f32_f64(a), b)

cdef inline void store_low_bytes(char* out, vf32 a) noexcept nogil:
    cdef vi32 low = <vi32>vqtbl1q_u8(<uint8x16_t>a, <uint8x16_t>splat_i32(0x0C080400))
    (<int32_t*>out)[0] = vgetq_lane_s32(low, 0)

cdef inline void store_low_shorts(char* out, vf32 a) noexcept nogil:
    vst1_s16(<int16_t*>out, vmovn_s32(<vi32>a))


include "unmasked.pxi"
include "../shared/all.pxi"
