/* Compiles the file named by SIMD_BODY once per level.
 *
 * In the body, LEVEL(name) gives a name its level's suffix, and LANES is the floats per vector. */
#include "simd/level.h"

#define LANES 4
#define LEVEL(name) name##_baseline
#include SIMD_BODY
#undef LANES
#undef LEVEL

#ifdef __x86_64__

#define SIMD_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define SIMD_BEGIN(features) \
    SIMD_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SIMD_END SIMD_PRAGMA(clang attribute pop)
#else
#define SIMD_BEGIN(features) SIMD_PRAGMA(GCC push_options) SIMD_PRAGMA(GCC target(features))
#define SIMD_END SIMD_PRAGMA(GCC pop_options)
#endif

SIMD_BEGIN("avx2,fma,popcnt")
#define LANES 8
#define LEVEL(name) name##_avx2
#include SIMD_BODY
#undef LANES
#undef LEVEL
SIMD_END

SIMD_BEGIN("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,popcnt")
#define LANES 16
#define LEVEL(name) name##_avx512
#include SIMD_BODY
#undef LANES
#undef LEVEL
SIMD_END

#endif
#undef SIMD_BODY
