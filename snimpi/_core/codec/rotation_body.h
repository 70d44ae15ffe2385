/* A random rotation, short of its normalising factor: rounds of random signs and butterflies.
 *
 * A round is the Hadamard transform of each 8 values, then stages in Pease's constant geometry,
 * which fit any even number of vectors. At a power of two that is the whole Hadamard transform.
 * It only adds and subtracts, so no compiler or device can round it differently. */

#define LANES_OF(x, a, b, c, d, e, f, g, h) (floats){x[a], x[b], x[c], x[d], x[e], x[f], x[g], x[h]}

ALWAYS_INLINE void LEVEL(hadamard8)(floats *vector)
{
    floats x = *vector;
    x = LANES_OF(x, 1, 0, 3, 2, 5, 4, 7, 6) + x * (floats){1, -1, 1, -1, 1, -1, 1, -1};
    x = LANES_OF(x, 2, 3, 0, 1, 6, 7, 4, 5) + x * (floats){1, 1, -1, -1, 1, 1, -1, -1};
    *vector = LANES_OF(x, 4, 5, 6, 7, 0, 1, 2, 3) + x * (floats){1, 1, 1, 1, -1, -1, -1, -1};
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

/* Rotates `x`, using `spare`; returns whichever of them holds the result. */
ALWAYS_INLINE floats *LEVEL(rotate)(floats *x, floats *spare, struct code code, uint64_t draws)
{
    int half = code.padded / 16;
    for (int round = 0; round < code.rounds; round++)
        for (int stage = 0; stage < code.stages; stage++) {
            for (int i = 0; i < half; i++) {
                floats a = x[i], b = x[half + i];
                if (stage == 0) {
                    uint32_t signs = LEVEL(signs)(draws, round, half, i);
                    LEVEL(flip)(&a, signs), LEVEL(flip)(&b, signs >> 8);
                    LEVEL(hadamard8)(&a), LEVEL(hadamard8)(&b);
                }
                spare[2 * i] = a + b, spare[2 * i + 1] = a - b;
            }
            floats *result = spare;
            spare = x, x = result;
        }
    return x;
}

/* The transpose of `rotate`. */
ALWAYS_INLINE floats *LEVEL(unrotate)(floats *x, floats *spare, struct code code, uint64_t draws)
{
    int half = code.padded / 16;
    for (int round = code.rounds - 1; round >= 0; round--)
        for (int stage = code.stages - 1; stage >= 0; stage--) {
            for (int i = 0; i < half; i++) {
                floats a = x[2 * i] + x[2 * i + 1], b = x[2 * i] - x[2 * i + 1];
                if (stage == 0) {
                    uint32_t signs = LEVEL(signs)(draws, round, half, i);
                    LEVEL(hadamard8)(&a), LEVEL(hadamard8)(&b);
                    LEVEL(flip)(&a, signs), LEVEL(flip)(&b, signs >> 8);
                }
                spare[i] = a, spare[half + i] = b;
            }
            floats *result = spare;
            spare = x, x = result;
        }
    return x;
}

#undef LANES_OF
