/* Whole-vector arithmetic. GCC leaves loops with choices in them scalar, so these use masks. */
typedef float LEVEL(vector) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t LEVEL(mask) __attribute__((vector_size(4 * LANES)));

ALWAYS_INLINE FLOATS LEVEL(choose)(LEVEL(mask) which, FLOATS yes, FLOATS no)
{
    return (FLOATS)((which & (LEVEL(mask))yes) | (~which & (LEVEL(mask))no));
}

/* `exp_nonpositive` in every lane. */
ALWAYS_INLINE FLOATS LEVEL(exp)(FLOATS x)
{
    FLOATS bounded = LEVEL(choose)(x > -50.0f, x, ALL(-50.0f));
    LEVEL(mask) twos = __builtin_convertvector(bounded * 1.44269504f - 0.5f, LEVEL(mask));
    FLOATS whole = __builtin_convertvector(twos, FLOATS);
    FLOATS rest = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
    FLOATS series = 1.0f / 24 + rest * (1.0f / 120 + rest * (1.0f / 720 + rest * (1.0f / 5040)));
    series = 1.0f + rest * (1.0f + rest * (0.5f + rest * (1.0f / 6 + rest * series)));
    return LEVEL(choose)(x < -50.0f, ALL(0), series * (FLOATS)((twos + 127) << 23));
}

/* The sum of the lanes, or the largest. */
ALWAYS_INLINE float LEVEL(fold)(FLOATS vector, bool largest)
{
    float lanes[LANES];
    VECTOR(lanes) = vector;
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < half; i++) {
            float own = lanes[i], other = lanes[i + half];
            lanes[i] = !largest ? own + other : own > other ? own : other;
        }
    }
    return lanes[0];
}
