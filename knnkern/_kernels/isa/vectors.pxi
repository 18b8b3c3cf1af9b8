# Cython takes these for numbers, and so passes operators and (bit) casts through to C.
cdef extern from "vectors.h" nogil:
    ctypedef int vi32
    ctypedef unsigned vu32
    ctypedef unsigned long long vu64
    ctypedef float vf32
    ctypedef double vf64

    void prefetch "__builtin_prefetch"(const void*)
    int lowest_bit "__builtin_ctzll"(unsigned long long)
    int count_ones "__builtin_popcountll"(unsigned long long)
