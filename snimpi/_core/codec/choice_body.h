/* Overwrites `scores` with each row's weighted distance from its forecast. */
static void LEVEL(score_rows)(const float *rows, const int32_t *index, const float *forecast,
                              const float *weights, int width, int64_t first, int64_t last,
                              float *scores)
{
    for (int64_t i = first; i < last; i++) {
        scores[i] = 0;
        if (weights[i] == 0)
            continue;
        const float *row = rows + (int64_t)index[i] * width, *guess = forecast + i * width;
        floats sums = {0};
        int j = 0;
        for (; j + 8 <= width; j += 8) {
            floats error = *(const floats *)(row + j) - *(const floats *)(guess + j);
            sums += error * error;
        }
        float sum = ((sums[0] + sums[4]) + (sums[1] + sums[5])) +
                    ((sums[2] + sums[6]) + (sums[3] + sums[7]));
        for (; j < width; j++)
            sum += (row[j] - guess[j]) * (row[j] - guess[j]);
        scores[i] = weights[i] * sqrtf(sum);
    }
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
