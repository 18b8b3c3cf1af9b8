# For levels with no masked load of bytes.
from libc.stdint cimport uint8_t
from libc.string cimport memcpy


cdef inline vu64 first_u8(const uint8_t* cells, int n) noexcept nogil:
    """Load fewer bytes than a vector holds, and fill with zeros."""
    cdef vu64 padded = splat_u64(0)
    memcpy(&padded, cells, n)
    return padded
