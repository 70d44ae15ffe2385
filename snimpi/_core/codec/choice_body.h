/* Overwrites `scores` with each row's weighted distance from its forecast. */
static void LEVEL(score_rows)(struct rows rows, const int32_t *index, struct rows forecast,
                              const float *weights, int64_t first, int64_t last, float *scores)
{
#define ERROR(at) (LEVEL(read)(row, rows.bf16, at, width) - LEVEL(read)(guess, forecast.bf16, at, width))
    const int width = (int)rows.width, end = LEVEL(last_of)(width);
    for (int64_t i = first; i < last; i++) {
        prefetch_row(row_of(rows, index[i + PREFETCH_ROWS < last ? i + PREFETCH_ROWS : i]), width * (int)size_of(rows));
        const void *row = row_of(rows, index[i]), *guess = row_of(forecast, i);
        floats error = LEVEL(unseen)(ERROR(end), width), sums = error * error;
        for (int at = 0; at < end; at += LANES) {
            error = ERROR(at);
            sums += error * error;
        }
        scores[i] = weights[i] == 0 ? 0 : weights[i] * sqrtf(LEVEL(total)(sums));
    }
#undef ERROR
}

ALWAYS_INLINE int64_t LEVEL(total_chance)(const float *scores, int64_t count, int32_t bar,
                                          bool tracking)
{
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++)
        total += chance(chance_code(scores[i], bar, tracking));
    return total;
}

/* Fills a peer's slots by systematic sampling: overwrites its bitmap, its records' chances and its
 * part of `chosen`. Slots that are left over go to the first rows not drawn, with NO_CHANCE. */
static void LEVEL(choose_rows)(const float *scores, struct layout layout, int64_t peer,
                               uint64_t key, bool tracking, uint8_t *message, int32_t *chosen)
{
    int64_t first = layout.rows[peer], count = layout.rows[peer + 1] - first;
    int64_t slot = layout.slots[peer], end = layout.slots[peer + 1];
    scores += first;

    int32_t bar = GRADES - 1; /* falls to the lowest whose chances still fit the slots */
    for (int32_t step = GRADES / 2; step; step /= 2)
        if (LEVEL(total_chance)(scores, count, bar - step, tracking) <= (end - slot) * CERTAIN)
            bar -= step;

    int32_t position = (int32_t)(random_row(~key, layout.ids[slot]) % CERTAIN);
    int64_t total = LEVEL(total_chance)(scores, count, bar, tracking);
    int64_t spare = end - slot - (position + total) / CERTAIN;
    uint8_t *marks = message + layout.marks[peer];
    memset(marks, 0, (size_t)(count + 7) / 8);
    for (int64_t i = 0; i < count && slot < end; i++) {
        int32_t code = chance_code(scores[i], bar, tracking);
        position += chance(code);
        int drawn = position / CERTAIN, taken = drawn | (spare > 0);
        position %= CERTAIN;
        spare -= !drawn;
        /* Without a branch, which would be a guess: a later row overwrites a slot not taken. */
        marks[i / 8] |= (uint8_t)(taken << i % 8);
        message[layout.places[slot]] = (uint8_t)(drawn ? code : NO_CHANCE);
        chosen[slot] = (int32_t)(first + i);
        slot += taken;
    }
}
