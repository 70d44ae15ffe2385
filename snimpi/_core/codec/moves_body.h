/* The move that rows make in common: the mean's, and each row's own along one direction. */

/* Adds to `forecast` each row's move. The owner, who has `rows`, first writes it into the message,
 * and afterwards overwrites `scores` as `score_rows` would. */
static void LEVEL(move_rows)(const float *rows, const int32_t *index, float *forecast,
                             struct moves moves, const float *weights, int width, int64_t first,
                             int64_t last, uint8_t *message, float *scores)
{
    for (int64_t i = first; i < last; i++) {
        const float *restrict mean = moves.shapes + (int64_t)moves.peers[i] * 2 * width;
        const float *restrict direction = mean + width;
        const float *restrict row = rows ? rows + (int64_t)index[i] * width : NULL;
        float *restrict guess = forecast + i * width, mass = moves.masses[i], along = 0, left = 0;
        if (row) {
            prefetch_row(rows + (int64_t)index[i + PREFETCH_ROWS < last ? i + PREFETCH_ROWS : i] * width, width);
#pragma omp simd reduction(+ : along)
            for (int j = 0; j < width; j++)
                along += (row[j] - guess[j] - mass * mean[j]) * direction[j];
            message[moves.places[i]] = coded_move(along);
        }
        along = move_of(message[moves.places[i]]);
#pragma omp simd
        for (int j = 0; j < width; j++)
            guess[j] += mass * mean[j] + along * direction[j];
        if (row) {
#pragma omp simd reduction(+ : left)
            for (int j = 0; j < width; j++)
                left += (row[j] - guess[j]) * (row[j] - guess[j]);
            scores[i] = weights[i] * sqrtf(left);
        }
    }
}
