/* A random rotation, short of its normalising factor: rounds of random signs and butterflies.
 *
 * A round is the Hadamard transform of each 8 values, then stages in Pease's constant geometry,
 * which fit any even number of eights. At a power of two that is the whole Hadamard transform.
 * It only adds and subtracts, so no compiler or device can round it differently.
 * A vector holds one column of LANES rows, so no value ever moves between lanes. */

struct LEVEL(batch) {
    floats *values, *room; /* a vector for each padded column; the two swap places */
    words low, high;       /* the halves of each row's draws */
};

ALWAYS_INLINE void LEVEL(swap)(struct LEVEL(batch) *batch)
{
    floats *values = batch->values;
    batch->values = batch->room, batch->room = values;
}

/* `random_bits`, for each row. */
ALWAYS_INLINE words LEVEL(draw)(const struct LEVEL(batch) *batch, uint32_t column)
{
    words z = batch->low + column * 0x9e3779b9u;
    z = (z ^ (z >> 16)) * 0x85ebca6bu + batch->high;
    z = (z ^ (z >> 13)) * 0xc2b2ae35u;
    return z ^ (z >> 16);
}

/* Overwrites `out` with the transform of 8 columns, whose signs the low 8 bits of `signs` flip:
 * before the transform, or after it on the way `back`. */
ALWAYS_INLINE void LEVEL(hadamard8)(const floats *in, words signs, bool back, floats *out)
{
#define FLIPPED(x, j) ((floats)((words)(x) ^ (signs << (31 - (j)) & 0x80000000)))
    floats x[8], next[8];
    EACH(j, 8) x[j] = back ? in[j] : FLIPPED(in[j], j);
    EACH(stage, 3) {
        EACH(j, 8) next[j] = j >> stage & 1 ? x[j ^ 1 << stage] - x[j] : x[j] + x[j ^ 1 << stage];
        EACH(j, 8) x[j] = next[j];
    }
    EACH(j, 8) out[j] = back ? FLIPPED(x[j], j) : x[j];
#undef FLIPPED
}

/* One stage of the batch, or its transpose. A round's first also flips and mixes each eight. */
ALWAYS_INLINE void LEVEL(stage)(struct LEVEL(batch) *batch, int half, bool back, bool first, int round)
{
    const floats *restrict x = batch->values;
    floats *restrict out = batch->room, a[8], b[8];
    for (int i = 0; i < half; i++) {
        const floats *left = x + (back ? 16 * i : 8 * i), *right = left + (back ? 8 : 8 * half);
        words signs = LEVEL(draw)(batch, (uint32_t)(DRAW_SIGNS + round * half + i));
        EACH(j, 8) {
            a[j] = left[j], b[j] = right[j];
            if (back)
                a[j] += right[j], b[j] = left[j] - right[j];
        }
        if (first)
            LEVEL(hadamard8)(a, signs, back, a), LEVEL(hadamard8)(b, signs >> 8, back, b);
        EACH(j, 8) {
            if (back)
                out[8 * i + j] = a[j], out[8 * (half + i) + j] = b[j];
            else
                out[16 * i + j] = a[j] + b[j], out[16 * i + 8 + j] = a[j] - b[j];
        }
    }
    LEVEL(swap)(batch);
}

static void LEVEL(rotate)(struct LEVEL(batch) *batch, const struct code *code)
{
    for (int round = 0; round < code->rounds; round++) {
        LEVEL(stage)(batch, code->padded / 16, false, true, round);
        for (int stage = 1; stage < code->stages; stage++)
            LEVEL(stage)(batch, code->padded / 16, false, false, round);
    }
}

/* Turns the batch back, and leaves its values as padded rows, one after another. */
static void LEVEL(unrotate)(struct LEVEL(batch) *batch, const struct code *code)
{
    for (int round = code->rounds - 1; round >= 0; round--) {
        for (int stage = 1; stage < code->stages; stage++)
            LEVEL(stage)(batch, code->padded / 16, true, false, round);
        LEVEL(stage)(batch, code->padded / 16, true, true, round);
    }
    for (int v = 0; v < code->padded / LANES; v++)
        LEVEL(transpose)(batch->values + v * LANES, 1, batch->room + v, code->padded / LANES);
    LEVEL(swap)(batch);
}
