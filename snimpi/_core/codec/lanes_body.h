/* Vectors of a level's full width, and rows taken a vector at a time.
 *
 * A row's last vector starts at `last_of(width)`, and may overlap the one before it. */
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

ALWAYS_INLINE int LEVEL(last_of)(int width) { return width > LANES ? width - LANES : 0; }

/* The lanes of `a` and then `b` that `lanes` numbers. */
ALWAYS_INLINE floats LEVEL(picked)(floats a, floats b, integers lanes)
{
#ifdef __clang__
    floats both;
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        both[j] = lanes[j] < LANES ? a[lanes[j]] : b[lanes[j] - LANES];
    return both;
#else
    return __builtin_shuffle(a, b, lanes);
#endif
}

ALWAYS_INLINE float LEVEL(total)(floats x)
{
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance; distance /= 2)
        x += LEVEL(picked)(x, x, NUMBERS ^ distance);
    return x[0];
}

/* A row's last vector, with zeros where it overlaps. */
ALWAYS_INLINE floats LEVEL(unseen)(floats x, int width)
{
    return (floats)((integers)x & (NUMBERS >= (-LEVEL(last_of)(width) & (LANES - 1))));
}

/* A row that is narrower than a vector is followed by zeros. */
ALWAYS_INLINE floats LEVEL(read)(const void *row, bool bf16, int at, int width)
{
    floats narrow;
    if (__builtin_expect(width < LANES, 0)) {
        narrow = (floats){0};
        row = memcpy(&narrow, row, (size_t)width * (bf16 ? 2 : 4));
    }
    if (bf16)
        return (floats)(__builtin_convertvector(*(const halves *)((const uint16_t *)row + at), words) << 16);
    return *(const floats *)((const float *)row + at);
}

ALWAYS_INLINE floats LEVEL(error)(const void *row, bool bf16, const uint16_t *guess, int at, int width)
{
    return LEVEL(read)(row, bf16, at, width) - LEVEL(read)(guess, true, at, width);
}

/* A forecast's values plus a change, rounded to bf16 at random so that no small change is lost. */
ALWAYS_INLINE floats LEVEL(changed)(const uint16_t *guess, floats change, uint32_t dither, int at, int width)
{
    words noise = ((words)NUMBERS * DITHER_STEP + (dither + (uint32_t)at * DITHER_STEP)) >> 16;
    return (floats)(((words)(LEVEL(read)(guess, true, at, width) + change) + noise) & 0xffff0000);
}

ALWAYS_INLINE void LEVEL(write)(floats values, uint16_t *guess, int at, int width)
{
    halves narrow = __builtin_convertvector((words)values >> 16, halves);
    if (__builtin_expect(width < LANES, 0))
        memcpy(guess, &(halves[]){narrow}, 2 * (size_t)width);
    else
        *(halves *)(guess + at) = narrow;
}

/* Overwrites LANES vectors of `out` with the columns of as many of `x`. Steps are in vectors. */
ALWAYS_INLINE void LEVEL(transpose)(const floats *x, int step, floats *out, int out_step)
{
    const integers front = (NUMBERS & 1) * LANES + (NUMBERS >> 1), back = front + LANES / 2;
    floats now[LANES], next[LANES];
    EACH(i, LANES) now[i] = x[i * step];
    EACH(round, __builtin_ctz(LANES)) {
        EACH(i, LANES) next[i] = LEVEL(picked)(now[i / 2], now[(LANES + i) / 2], i % 2 ? back : front);
        EACH(i, LANES) now[i] = next[i];
    }
    EACH(i, LANES) out[i * out_step] = now[i];
}
