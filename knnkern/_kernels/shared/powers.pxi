# Minkowski's powers. The C library's `pow` defines them, and is slow.

cdef enum:
    MAX_QUICK_POWER = 8

# Above SMALLEST_QUICK, glibc's and musl's `pow` are within 0.515 units in the last place. So they
# round correctly unless the true power is within this share of itself from a tie.
cdef double NEAR_TIE = 0.016 * DBL_EPSILON, SMALLEST_QUICK = 2.0**-100


cdef inline vf32 power_below(vf32 base, float p) noexcept nogil:
    """At most base ** p + 2**-30, and within 1% of it, for a base in [0, 1]."""
    cdef vf32 one = splat_f32(1), rounder = splat_f32(1.5 * 2.0**23)
    cdef vf32 exponent = as_f32((bits_of(base) >> 23) + bits_of(rounder) - splat_i32(127)) - rounder
    cdef vf32 m = as_f32(bits_of(base) & splat_i32(0x7FFFFF) | bits_of(one)) - one
    # Cubics for log2(1 + m) and 2**m, lowered by more than their largest errors.
    cdef vf32 curve = m * (one - m) * (splat_f32(0.4229) - splat_f32(0.1563) * m)
    cdef vf32 power = max_f32((exponent + m + curve - splat_f32(0.002)) * p, splat_f32(-30))
    cdef vf32 whole = (power - splat_f32(0.5)) + rounder
    m = power - (whole - rounder)
    curve = m * (one - m) * (splat_f32(0.3045) + splat_f32(0.0783) * m)
    power = as_f32((bits_of(whole) - bits_of(rounder) + splat_i32(127)) << 23)
    # A base below the normal floats has no exponent to read, and so counts as 0.
    cdef vi32 is_normal = (splat_i32(0x800000) - bits_of(base)) >> 31
    return as_f32(bits_of(power * (splat_f32(0.999) + m - curve)) & is_normal)


cdef bint powers_exceed_one(
    const vf64* bases, Py_ssize_t n_vectors, double factor, double p
) noexcept nogil:
    """True only if the sum of (base * factor) ** p is clearly above 1."""
    cdef Py_ssize_t j = 0
    cdef vf32 total = splat_f32(0)
    cdef vf64 upper
    while j < n_vectors:
        upper = bases[j + 1] if j + 1 < n_vectors else splat_f64(0)
        total += power_below(narrow_f64(bases[j] * factor, upper * factor), <float>min(p, 1e30))
        j += LANES // WIDE_LANES
    total = fold_lanes(&total, 1, 1, False)
    return not at_most_f32(total, <float>(1 + (n_vectors * WIDE_LANES + 16) * FLT_EPSILON)) & 1


cdef inline bint is_quick(double p) noexcept nogil:
    """Whether the power is a few products and at most one square root."""
    return p <= MAX_QUICK_POWER and 2 * p == floor(2 * p)


cdef inline floats rough_power(floats base, int n_halves) noexcept nogil:
    cdef floats power = root(base) if n_halves & 1 else base
    cdef int _turn
    for _turn in range((n_halves - 1) >> 1):
        power *= base
    return power


cdef inline vf64 product_error(vf64 a, vf64 b, vf64 product) noexcept nogil:
    if LANES == 1:
        return splat_f64(fma(lane(a, 0), lane(b, 0), -lane(product, 0)))
    return fma_f64(a, b, -product)


cdef inline unsigned raise_quickly(vf64* cells, int n_halves) noexcept nogil:
    """Raise to n_halves / 2 in twice the precision. Return the lanes that need `pow` instead."""
    cdef vf64 base = cells[0], high = base, low = splat_f64(0), product
    cdef int _turn
    if n_halves & 1:
        high = sqrt_f64(base)
        low = product_error(high, high, base) / (-2 * max_f64(high, splat_f64(DBL_MIN)))
    for _turn in range((n_halves - 1) // 2):
        product = high * base
        high, low = product, low * base + product_error(high, base, product)
    cells[0] = high + (low + high * NEAR_TIE)
    cdef unsigned sure = at_most_f64(cells[0] - (high + (low - high * NEAR_TIE)), 0)
    sure &= ~at_most_f64(high, SMALLEST_QUICK) | at_most_f64(base, 0)
    return sure ^ EVERY_WIDE_LANE


cdef void raise_all(double* bases, Py_ssize_t n, double p) noexcept nogil:
    """Spoils the rest of the last vector."""
    cdef double[64] before
    cdef Py_ssize_t i, length, start = 0
    cdef uint64_t doubtful
    cdef bint quick = is_quick(p)
    while start < n:
        length = min(64, n - start)
        doubtful = 0 if quick else first_lanes(length)
        for i in range((length + WIDE_LANES - 1) // WIDE_LANES):
            (<vf64*>before)[i] = (<vf64*>(bases + start))[i]
            if quick:
                doubtful |= <uint64_t>raise_quickly(
                    <vf64*>(bases + start) + i, <int>(2 * p)
                ) << (i * WIDE_LANES)
        doubtful &= first_lanes(length)
        while doubtful:
            i = lowest_bit(doubtful)
            doubtful &= doubtful - 1
            bases[start + i] = pow(before[i], p)
        start += length
