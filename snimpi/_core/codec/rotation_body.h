/* A random rotation, short of its normalising factor: rounds of random signs and butterflies.
 *
 * A round is the Hadamard transform of each 8 values, then stages in Pease's constant geometry,
 * which fit any even number of vectors. At a power of two that is the whole Hadamard transform.
 * It only adds and subtracts, so no compiler or device can round it differently. */

ALWAYS_INLINE void LEVEL(hadamard8)(floats *vector)
{
    floats x = *vector;
    x = LANES_OF(floats, x, 1, 0, 3, 2, 5, 4, 7, 6) + x * (floats){1, -1, 1, -1, 1, -1, 1, -1};
    x = LANES_OF(floats, x, 2, 3, 0, 1, 6, 7, 4, 5) + x * (floats){1, 1, -1, -1, 1, 1, -1, -1};
    *vector = LANES_OF(floats, x, 4, 5, 6, 7, 0, 1, 2, 3) + x * (floats){1, 1, 1, 1, -1, -1, -1, -1};
}

/* Negates the lanes that the low 8 bits of `signs` mark. */
ALWAYS_INLINE void LEVEL(flip)(floats *vector, uint32_t signs)
{
    integers spread = ((integers){0} + (int32_t)signs) << (integers){31, 30, 29, 28, 27, 26, 25, 24};
    *vector = (floats)((integers)*vector ^ (spread & INT32_MIN));
}

/* The signs of a pair of vectors. */
ALWAYS_INLINE uint32_t LEVEL(signs)(uint64_t draws, int round, int half, int pair)
{
    return random_bits(draws, (uint32_t)(DRAW_SIGNS + round * half + pair));
}

/* One stage from `x` into `out`, or its transpose. A round's first also flips and mixes lanes. */
ALWAYS_INLINE void LEVEL(stage)(const floats *restrict x, floats *restrict out, int half, bool back,
                                bool first, int round, uint64_t draws)
{
#pragma GCC unroll 8
    for (int i = 0; i < half; i++) {
        uint32_t signs = LEVEL(signs)(draws, round, half, i);
        floats a = x[i], b = x[half + i];
        if (back)
            a = x[2 * i] + x[2 * i + 1], b = x[2 * i] - x[2 * i + 1];
        if (first && !back)
            LEVEL(flip)(&a, signs), LEVEL(flip)(&b, signs >> 8);
        if (first)
            LEVEL(hadamard8)(&a), LEVEL(hadamard8)(&b);
        if (first && back)
            LEVEL(flip)(&a, signs), LEVEL(flip)(&b, signs >> 8);
        if (back)
            out[i] = a, out[half + i] = b;
        else
            out[2 * i] = a + b, out[2 * i + 1] = a - b;
    }
}

/* In place on `x`, by way of the two rooms. */
ALWAYS_INLINE void LEVEL(rounds)(floats *x, floats *room, floats *other_room, int half, int stages,
                                 int rounds, bool back, uint64_t draws)
{
    for (int round = 0; round < rounds; round++) {
        floats *from = x;
#pragma GCC unroll 4
        for (int stage = 0; stage < stages; stage++) {
            floats *to = stage % 2 ? other_room : room;
            LEVEL(stage)(from, to, half, back, stage == (back ? stages - 1 : 0),
                         back ? rounds - 1 - round : round, draws);
            from = to;
        }
#pragma GCC unroll 16
        for (int v = 0; v < 2 * half; v++)
            x[v] = from[v];
    }
}

/* A short row's sizes are constants, so that it stays in registers through a round. */
ALWAYS_INLINE void LEVEL(turn)(floats *x, struct code code, bool back, uint64_t draws)
{
    floats rooms[2][16];
    switch (code.padded / 16) {
#define SHORT(half, stages) \
    case half: LEVEL(rounds)(x, rooms[0], rooms[1], half, stages, code.rounds, back, draws); break;
        SHORT(1, 1) SHORT(2, 2) SHORT(3, 3) SHORT(4, 3) SHORT(8, 4)
#undef SHORT
    default:
        LEVEL(rounds)(x, x + code.padded / 8, x, code.padded / 16, code.stages, code.rounds, back, draws);
    }
}

/* In place on a padded row, which has room for another after it. */
static void LEVEL(rotate)(floats *x, const struct code *code, uint64_t draws)
{
    LEVEL(turn)(x, *code, false, draws);
}

static void LEVEL(unrotate)(floats *x, const struct code *code, uint64_t draws)
{
    LEVEL(turn)(x, *code, true, draws);
}
