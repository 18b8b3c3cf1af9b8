/* What the CPU and the operating system support, for code built with no special flags. */
enum { HAS_AVX2 = 1, HAS_AVX_VNNI = 2, HAS_AVX512 = 4, HAS_NEON = 8 };

#if defined(__x86_64__) && defined(__GNUC__)
#include <cpuid.h>

static int cpu_features(void) {
    unsigned a, b, c, d;
    int found = HAS_AVX2;
    __builtin_cpu_init();
    if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")))
        return 0;
    /* Older compilers have no name for F16C's bit, nor for AVX-VNNI's. */
    if (!(__get_cpuid(1, &a, &b, &c, &d) && (c >> 29 & 1)))
        return 0;
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1))
        found |= HAS_AVX_VNNI;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vpopcntdq"))
        found |= HAS_AVX512;
    return found;
}

static long cpu_l2_bytes(void) {
    unsigned a, b, c, d;
    return __get_cpuid(0x80000006, &a, &b, &c, &d) ? 1024L * (c >> 16) : 0;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#include <unistd.h>

static int cpu_features(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? HAS_NEON : 0; }
#ifdef _SC_LEVEL2_CACHE_SIZE
static long cpu_l2_bytes(void) { return sysconf(_SC_LEVEL2_CACHE_SIZE); }
#else
static long cpu_l2_bytes(void) { return 0; }
#endif

#elif defined(__aarch64__) && defined(__APPLE__)
static int cpu_features(void) { return HAS_NEON; }
static long cpu_l2_bytes(void) { return 0; }

#else
static int cpu_features(void) { return 0; }
static long cpu_l2_bytes(void) { return 0; }
#endif
