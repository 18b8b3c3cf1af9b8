# For levels with no mask registers.
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

cdef int32_t kept_lanes[1 << LANES][LANES]


cdef inline vu64 first_u8(const uint8_t* cells, int n) noexcept nogil:
    """Load fewer bytes than a vector holds, and fill with zeros."""
    cdef vu64 padded = splat_u64(0)
    memcpy(&padded, cells, n)
    return padded


cdef inline vi32 compress(vi32 a, unsigned kept) noexcept nogil:
    """The lanes whose bits are set, moved to the front."""
    return shuffle(a, (<vi32*>kept_lanes[kept])[0])


cdef void list_kept_lanes() noexcept:
    cdef int kept, lane, count
    for kept in range(1 << LANES):
        count = 0
        for lane in range(LANES):
            kept_lanes[kept][count] = lane
            count += kept >> lane & 1


list_kept_lanes()
