/* The move that rows make in common: the mean's, and each row's own along one direction. */

/* Adds to `forecast` each row's move. The owner, who has `rows`, first writes it into the message,
 * and afterwards overwrites `scores` as `score_rows` would. */
ALWAYS_INLINE void LEVEL(move)(bool owner, struct rows rows, const int32_t *index, uint16_t *forecast,
                               struct moves moves, const float *weights, int width, int64_t first,
                               int64_t last, uint8_t *message, float *scores)
{
#define SHAPE(which, at) LEVEL(read)(moves.shapes + (2 * peer + which) * width, false, at, width)
#define ALONG(at) ((LEVEL(error)(row, rows.bf16, guess, at, width) - mass * SHAPE(0, at)) * SHAPE(1, at))
#define MOVED(at) LEVEL(changed)(guess, mass * SHAPE(0, at) + along * SHAPE(1, at), dither, at, width)
    const int end = LEVEL(last_of)(width);
    /* The owner finds a row's move some rows ahead, so that nothing waits for the sum. */
    for (int64_t ahead = first; ahead < last + PREFETCH_ROWS; ahead++) {
        if (owner && ahead < last) {
            int64_t peer = moves.peers[ahead], soon = ahead + PREFETCH_ROWS < last ? ahead + PREFETCH_ROWS : ahead;
            prefetch_row(row_of(rows, index[soon]), width * (int)size_of(rows));
            const void *row = row_of(rows, index[ahead]);
            const uint16_t *guess = forecast + ahead * width;
            float mass = moves.masses[ahead];
            floats sums = LEVEL(unseen)(ALONG(end), width);
            for (int at = 0; at < end; at += LANES)
                sums += ALONG(at);
            message[moves.places[ahead]] = coded_move(LEVEL(total)(sums));
        }
        int64_t i = ahead - PREFETCH_ROWS;
        if (i < first)
            continue;
        int64_t peer = moves.peers[i];
        const void *row = owner ? row_of(rows, index[i]) : NULL;
        uint16_t *guess = forecast + i * width;
        float mass = moves.masses[i], along = move_of(message[moves.places[i]]);
        uint32_t dither = (uint32_t)random_row(moves.key, moves.places[i] - moves.starts[2 * peer]);
        floats ending = MOVED(end), left = {0};
        if (owner)
            left = LEVEL(unseen)(LEVEL(read)(row, rows.bf16, end, width) - ending, width), left *= left;
        for (int at = 0; at < end; at += LANES) {
            floats moved = MOVED(at), error = {0};
            if (owner)
                error = LEVEL(read)(row, rows.bf16, at, width) - moved;
            LEVEL(write)(moved, guess, at, width);
            left += error * error;
        }
        LEVEL(write)(ending, guess, end, width);
        if (owner)
            scores[i] = weights[i] * sqrtf(LEVEL(total)(left));
    }
#undef MOVED
#undef ALONG
#undef SHAPE
}

static void LEVEL(move_rows)(struct rows rows, const int32_t *index, uint16_t *forecast,
                             struct moves moves, const float *weights, int width, int64_t first,
                             int64_t last, uint8_t *message, float *scores)
{
#define MOVE(owner) LEVEL(move)(owner, rows, index, forecast, moves, weights, width, first, last, message, scores)
    if (!rows.values)
        MOVE(false);
    else if (width < LANES || rows.bf16) /* so that the last copy tests for neither */
        MOVE(true);
    else
        MOVE(true);
#undef MOVE
}
