/* Which vector instructions to use, decided when the library loads. */
#ifndef SNIMPI_SIMD_LEVEL_H
#define SNIMPI_SIMD_LEVEL_H

#include <stdlib.h>
#include <string.h>

/* The baseline is whatever every CPU of the architecture has: NEON on aarch64, SSE2 on x86-64. */
enum simd_level { SIMD_BASELINE, SIMD_AVX2, SIMD_AVX512 };

/* The best level of this CPU. SNIMPI_SIMD=baseline|avx2 lowers it. */
static inline enum simd_level simd_detect(void)
{
#ifdef __x86_64__
    const char *limit = getenv("SNIMPI_SIMD") ? getenv("SNIMPI_SIMD") : "";
    if (!strcmp(limit, "baseline") || !__builtin_cpu_supports("avx2") ||
        !__builtin_cpu_supports("fma"))
        return SIMD_BASELINE;
    if (!strcmp(limit, "avx2") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
        return SIMD_AVX2;
    return SIMD_AVX512;
#else
    return SIMD_BASELINE;
#endif
}

static inline const char *simd_name(enum simd_level level)
{
#ifdef __aarch64__
    const char *baseline = "neon";
#else
    const char *baseline = "portable";
#endif
    return level == SIMD_AVX512 ? "avx512" : level == SIMD_AVX2 ? "avx2" : baseline;
}

/* The copy of `name` that each_level.h compiled for `level`. */
#ifdef __x86_64__
#define SIMD_PICK(level, name) \
    ((level) == SIMD_AVX512 ? name##_avx512 : (level) == SIMD_AVX2 ? name##_avx2 : name##_baseline)
#else
#define SIMD_PICK(level, name) ((void)(level), name##_baseline)
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Whether this is a Zen 5 or later. Hardly any other processor has VP2INTERSECT. */
ALWAYS_INLINE int is_zen5(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512vp2intersect");
#else
    return 0;
#endif
}

#endif
