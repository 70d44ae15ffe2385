/* A word holds a float32, or two bf16: an even column and an odd one. */
#define FLOATS LEVEL(vector)
#define WORDS LEVEL(words)
#define EACH(count) _Pragma("GCC unroll 8") for (int v = 0; v < (count); v++)

ALWAYS_INLINE FLOATS LEVEL(evens)(WORDS words, bool bf16) { return (FLOATS)(bf16 ? words << 16 : words); }
ALWAYS_INLINE FLOATS LEVEL(odds)(WORDS words) { return (FLOATS)(words & 0xffff0000); }

/* As `narrowed`, in the upper halves. */
ALWAYS_INLINE WORDS LEVEL(rounded)(FLOATS values)
{
    WORDS bits = (WORDS)values, nan = (WORDS)(values != values);
    return ((bits + 0x7fff + (bits >> 16 & 1)) & ~nan & 0xffff0000) | (nan & 0x7fc00000);
}

ALWAYS_INLINE WORDS LEVEL(joined)(FLOATS evens, FLOATS odds, bool bf16)
{
    if (!bf16)
        return (WORDS)evens;
    return LEVEL(rounded)(evens) >> 16 | LEVEL(rounded)(odds);
}

#include "cpu/byte_panels.h"

/* Overwrites the panel's rows `first` to `last`. Its padding may take any values. */
static void LEVEL(fill_panel)(const struct spmm *job, struct panel panel, int64_t first, int64_t last)
{
    struct rows rows = from_column(job->rows, panel.column);
    const char *end = row_of(job->rows, job->rows.count);
    const size_t vectors = panel.words / LANES, read = (panel.steps ? 8 : 4) * panel.words;
    WORDS last_row[2 * PANEL_ROW_VECTORS] = {0};
    FLOATS per_step[4 * PANEL_ROW_VECTORS];
    for (size_t k = 0; panel.steps && k < 4 * vectors; k++)
        per_step[k] = 256 / LEVEL(steps_of)(panel, k);
    for (int64_t i = first; i < last; i++) {
        WORDS *words = (WORDS *)(panel.values + (size_t)i * panel.words);
        const WORDS *row = row_of(rows, i);
        float scale = job->column_scale ? job->column_scale[i] : 1;
        fetch(row_of(rows, i + 2 * ROWS_AHEAD), read);
        if (job->present && !job->present[i]) { /* such a row may hold anything */
            memset(words, panel.steps ? ZERO_LEVEL : 0, 4 * panel.words);
            continue;
        }
        if ((const char *)row + read > end)
            row = memcpy(last_row, row, panel.count * size_of(rows));
        for (size_t v = 0; v < vectors; v++)
            words[v] = panel.steps ? LEVEL(as_bytes)(row + 2 * v, scale, per_step + 4 * v, i)
                                   : LEVEL(joined)(scale * LEVEL(evens)(row[v], rows.bf16),
                                                   scale * LEVEL(odds)(row[v]), rows.bf16);
    }
}

/* The first three are constants once inlined. Edges take turns at two sums, which hides their latency. */
ALWAYS_INLINE void LEVEL(sum_rows)(int vectors, enum panel_type type, bool weighted, const struct spmm *job,
                                   struct panel panel, int64_t first, int64_t last)
{
    const int32_t *columns = job->columns;
    const WORDS *rows = (const WORDS *)panel.values;
    const bool bf16 = type != OF_FLOATS;
    const int written = type == OF_BYTES ? 2 * vectors : vectors;
    const size_t read = (size_t)vectors * sizeof *rows, whole = (size_t)written * sizeof *rows;
    const size_t bytes = panel.count * size_of(job->out);
    struct rows out = from_column(job->out, panel.column);
    struct scout scout = {first, 0, 0};
    FLOATS steps[4 * PANEL_ROW_VECTORS];
    for (int k = 0; type == OF_BYTES && k < 4 * vectors; k++)
        steps[k] = LEVEL(steps_of)(panel, (size_t)k);
    for (size_t at = 0; at < PANEL_LINES_AHEAD * LANES * 4 && scouted(&scout, job, last, 1); at += read)
        fetch(rows + (size_t)columns[scout.edge++] * vectors, read);
    for (int64_t row = first; row < last; row++) {
        FLOATS evens[2][2 * PANEL_ROW_VECTORS] = {0}, odds[2][2 * PANEL_ROW_VECTORS] = {0};
        HALVES both[PANEL_ROW_VECTORS] = {0}, high[PANEL_ROW_VECTORS] = {0};
#define ADD(turn, source, weight)                                          \
    EACH(vectors) {                                                        \
        WORDS words = rows[(size_t)(source) * vectors + v];                \
        if (type == OF_BYTES)                                              \
            both[v] += (HALVES)words, high[v] += (HALVES)words >> 8;       \
        else {                                                             \
            evens[turn][v] += weight * LEVEL(evens)(words, bf16);          \
            odds[turn][v] += weight * LEVEL(odds)(words);                  \
        }                                                                  \
    }
#define EDGE(turn, e)                                                      \
    fetch(rows + (size_t)columns[(e) + lead] * vectors, read);             \
    ADD(turn, columns[e], (weighted ? job->values[e] : 1))
        int64_t e = job->starts[row], end = is_skipped(job, row) ? e : job->starts[row + 1];
        int64_t loop = job->loops && !is_skipped(job, row);
        fetch(row_of(out, row + ROWS_AHEAD / 2), whole);
        if (loop) {
            ADD(0, row, 1)
        }
        while (e < end || loop) {
            int64_t wanted = type == OF_BYTES && end - e > BYTES_IN_A_SUM ? BYTES_IN_A_SUM : end - e;
            int64_t count = scouted(&scout, job, last, wanted), stop = e + count, lead = scout.edge - e;
            for (; e + 2 <= stop; e += 2) {
                EDGE(0, e) EDGE(1, e + 1)
            }
            if (e < stop) {
                EDGE(0, e)
            }
            scout.edge = (e = stop) + lead;
            if (type == OF_BYTES) {
                EACH(vectors) LEVEL(empty_sums)(both + v, high + v, count + loop, evens[0] + 2 * v, odds[0] + 2 * v);
            }
            loop = 0;
        }
#undef EDGE
#undef ADD
        WORDS some[2 * PANEL_ROW_VECTORS], *place = bytes == whole ? row_of(out, row) : some;
        float scale = job->row_scale ? job->row_scale[row] : 1;
        if (job->add && place == some)
            memcpy(memset(some, 0, whole), row_of(out, row), bytes);
        EACH(written) {
            WORDS old = {0};
            if (job->add)
                old = place[v];
            FLOATS even = type == OF_BYTES ? evens[0][v] * steps[2 * v] : evens[0][v] + evens[1][v];
            FLOATS odd = type == OF_BYTES ? odds[0][v] * steps[2 * v + 1] : odds[0][v] + odds[1][v];
            place[v] = LEVEL(joined)(scale * even + LEVEL(evens)(old, bf16), scale * odd + LEVEL(odds)(old), bf16);
        }
        if (place == some)
            memcpy(row_of(out, row), some, bytes);
    }
}

/* Overwrites the panel's columns of the output rows `first` to `last`, or adds to them. */
static void LEVEL(sum_panel)(const struct spmm *job, struct panel panel, int64_t first, int64_t last)
{
    enum panel_type type = panel.steps ? OF_BYTES : job->rows.bf16 ? OF_BF16 : OF_FLOATS;
    switch (8 * (panel.words / LANES) + 2 * type + !!job->values) {
#define KIND(vectors, type, weighted) \
    case 8 * vectors + 2 * type + weighted: \
        if (vectors * LANES * 4 == LINE_BYTES || vectors * LANES * 4 == 2 * LINE_BYTES) \
            LEVEL(sum_rows)(vectors, type, weighted, job, panel, first, last); \
        break;
#define KINDS(vectors) \
    KIND(vectors, OF_FLOATS, 0) KIND(vectors, OF_FLOATS, 1) KIND(vectors, OF_BF16, 0) KIND(vectors, OF_BF16, 1) \
    KIND(vectors, OF_BYTES, 0)
        KINDS(1) KINDS(2) KINDS(4)
#undef KINDS
#undef KIND
    }
}

#undef EACH
#undef HALVES
#undef WORDS
#undef FLOATS
