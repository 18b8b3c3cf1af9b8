"""Plain loops for any compiler: each vector has one lane. This file defines the primitives."""
from libc.math cimport fabs, fabsf, sqrt, sqrtf
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef int32_t vi32
ctypedef uint32_t vu32
ctypedef uint64_t vu64
ctypedef float vf32
ctypedef double vf64

ISA = "portable"

cdef enum:
    LANES = 1  # of 32 bits
    WIDE_LANES = 1  # of 64 bits
    # The tile keeps TILE_QUERIES x TILE_STRIPS accumulators in registers.
    TILE_QUERIES = 3
    TILE_STRIPS = 4
    DOT_ROW_OFFSET = 0  # what `dot` subtracts from each row byte
    NARROW_DOT_PAYS = 0  # whether `narrow_dot` beats two calls of `dot`


cdef inline int byte_at(uint64_t word, int place) noexcept nogil:
    return <uint8_t>(word >> (8 * place))


cdef inline vi32 dot(vi32 total, vi32 rows, vi32 query) noexcept nogil:
    """Add each lane's four products of unsigned row bytes and signed query bytes."""
    cdef int place
    for place in range(4):
        total += byte_at(rows, place) * <int8_t>byte_at(query, place)
    return total


cdef inline vi32 narrow_dot(vi32 total, vi32 r0, vi32 q0, vi32 r1, vi32 q1) noexcept nogil:
    """Two words of `dot` where the four products at places 0 and 1 fit in 16 bits however
    they are summed, and so do the four at places 2 and 3."""
    return dot(dot(total, r0, q0), r1, q1)


cdef inline vi32 dot_shorts(vi32 total, vi32 a, vi32 b) noexcept nogil:
    """Add each lane's two products of signed 16-bit halves, modulo 2**32."""
    return <vi32>(<vu32>total + <vu32>(<int16_t>a * <int16_t>b) + <vu32>((a >> 16) * (b >> 16)))


cdef inline vi32 add_squares(vi32 total, vu64 a) noexcept nogil:
    """Add the square of each unsigned byte to any one of the lanes."""
    cdef int place
    for place in range(8):
        total += byte_at(a, place) * byte_at(a, place)
    return total


cdef inline vu64 sad(vu64 a, vu64 b) noexcept nogil:
    """The sum of each lane's eight absolute byte differences."""
    cdef int place, total = 0
    for place in range(8):
        total += abs(byte_at(a, place) - byte_at(b, place))
    return total


cdef inline vu64 max_u8(vu64 a, vu64 b) noexcept nogil:
    cdef int place
    cdef vu64 larger = 0
    for place in range(8):
        larger |= <vu64>max(byte_at(a, place), byte_at(b, place)) << (8 * place)
    return larger


cdef inline vu64 min_u8(vu64 a, vu64 b) noexcept nogil:
    return a ^ b ^ max_u8(a, b)


cdef inline vu64 popcount(vu64 bits) noexcept nogil:
    bits -= (bits >> 1) & 0x5555555555555555ULL
    bits = (bits & 0x3333333333333333ULL) + ((bits >> 2) & 0x3333333333333333ULL)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL) >> 56


cdef inline int count_ones(uint64_t bits) noexcept nogil:
    return <int>popcount(bits)


cdef inline int lowest_bit(uint64_t bits) noexcept nogil:
    return <int>popcount((bits - 1) & ~bits)


cdef inline void prefetch(const void* address) noexcept nogil:
    pass


# splat: one number in every lane. at_most: a bit for each lane that does not exceed the limit.
# unequal: 1.0 in the lanes that differ. fma rounds once wherever LANES > 1.
cdef inline vi32 splat_i32(int32_t a) noexcept nogil: return a
cdef inline vu64 splat_u64(uint64_t a) noexcept nogil: return a
cdef inline vf32 splat_f32(float a) noexcept nogil: return a
cdef inline vf64 splat_f64(double a) noexcept nogil: return a
cdef inline vi32 min_i32(vi32 a, vi32 b) noexcept nogil: return a if a < b else b
cdef inline vi32 max_i32(vi32 a, vi32 b) noexcept nogil: return a if a > b else b
cdef inline vf32 min_f32(vf32 a, vf32 b) noexcept nogil: return a if a < b else b
cdef inline vf64 min_f64(vf64 a, vf64 b) noexcept nogil: return a if a < b else b
cdef inline vf32 max_f32(vf32 a, vf32 b) noexcept nogil: return a if a > b else b
cdef inline vf64 max_f64(vf64 a, vf64 b) noexcept nogil: return a if a > b else b
cdef inline vf32 abs_f32(vf32 a) noexcept nogil: return fabsf(a)
cdef inline vf64 abs_f64(vf64 a) noexcept nogil: return fabs(a)
cdef inline vf32 sqrt_f32(vf32 a) noexcept nogil: return sqrtf(a)
cdef inline vf64 sqrt_f64(vf64 a) noexcept nogil: return sqrt(a)
cdef inline vf32 fma_f32(vf32 a, vf32 b, vf32 c) noexcept nogil: return a * b + c
cdef inline vf64 fma_f64(vf64 a, vf64 b, vf64 c) noexcept nogil: return a * b + c
cdef inline vf32 unequal_f32(vf32 a, vf32 b) noexcept nogil: return a != b
cdef inline vf64 unequal_f64(vf64 a, vf64 b) noexcept nogil: return a != b
cdef inline unsigned at_most_i32(vi32 a, int32_t limit) noexcept nogil: return a <= limit
cdef inline unsigned at_most_f32(vf32 a, float limit) noexcept nogil: return a <= limit
cdef inline unsigned at_most_f64(vf64 a, double limit) noexcept nogil: return a <= limit


cdef inline vi32 shuffle(vi32 a, vi32 lanes) noexcept nogil:
    """In each lane, the lane of `a` that `lanes` names there."""
    return a


cdef inline vf64 widen_u8(uint64_t word) noexcept nogil:
    """A byte of the word in each lane, the lowest first."""
    return word & 255


cdef inline vi32 narrow_u64(vu64 a, vu64 b) noexcept nogil:
    """The low halves of a's lanes, then of b's, for as many as fit."""
    return <vi32>a


cdef inline void interleave(vi32 a, vi32 b, vi32* out, bint wide) noexcept nogil:
    """Fill two vectors with a's and b's lanes in turn: lanes of 64 bits if `wide`, else 32."""
    out[0], out[1] = a, b


cdef inline vf32 narrow_f64(vf64 a, vf64 b) noexcept nogil:
    """a's lanes, then b's, rounded to float32, for as many as fit."""
    return <float>a


cdef inline void store_low_bytes(char* out, vf32 a) noexcept nogil:
    """Write the lowest byte of each lane's bits."""
    out[0] = <char>(<uint8_t>(<int32_t*>&a)[0])


cdef inline void store_low_shorts(char* out, vf32 a) noexcept nogil:
    (<uint16_t*>out)[0] = <uint16_t>(<int32_t*>&a)[0]


cdef inline vf32 widen_f16(const uint16_t* cells) noexcept nogil:
    # Moved into a float32's fields, a half is short of its value by the two biases' difference.
    cdef uint32_t half = cells[0], size = half & 0x7FFF
    cdef uint32_t bits = (half - size) << 16 | size << 13 | (0x7F800000 if size >= 0x7C00 else 0)
    return (<float*>&bits)[0] * <float>(2.0**112)


# Loads. The `first` forms read only `n` cells and pad with 0; `first_singles` never fills a vector.
cdef inline vf64 widen_f32(const float* cells) noexcept nogil: return cells[0]
cdef inline vf64 first_f32(const float* cells, int n) noexcept nogil: return cells[0] if n else 0
cdef inline vf64 first_f64(const double* cells, int n) noexcept nogil: return cells[0] if n else 0
cdef inline vf32 first_singles(const float* cells, int n) noexcept nogil: return 0


include "unmasked.pxi"
include "../shared/all.pxi"
