/* A word holds a float32, or two bf16: an even column and an odd one. */
#define FLOATS LEVEL(vector)
#define WORDS LEVEL(words)
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < vectors; v++)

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

/* Overwrites the panel's rows `first` to `last`. Its padding may take any values. */
static void LEVEL(fill_panel)(const struct spmm *job, struct panel panel, int64_t first, int64_t last)
{
    struct rows rows = from_column(job->rows, panel.column);
    const char *end = row_of(job->rows, job->rows.count);
    for (int64_t i = first; i < last; i++) {
        WORDS *words = (WORDS *)(panel.values + (size_t)i * panel.words);
        const WORDS *row = row_of(rows, i);
        float scale = job->column_scale ? job->column_scale[i] : 1;
        fetch(row_of(rows, i + ROWS_AHEAD), 4 * panel.words);
        if (job->present && !job->present[i]) { /* such a row may hold anything */
            memset(words, 0, 4 * panel.words);
            continue;
        }
        if ((const char *)row + 4 * panel.words > end)
            row = memcpy(words, row, panel.count * size_of(rows));
        for (size_t v = 0; v < panel.words / LANES; v++)
            words[v] = LEVEL(joined)(scale * LEVEL(evens)(row[v], rows.bf16), scale * LEVEL(odds)(row[v]), rows.bf16);
    }
}

/* The first three are constants once inlined. Edges take turns at two sums, which hides their latency. */
ALWAYS_INLINE void LEVEL(sum_rows)(int vectors, bool bf16, bool weighted, const struct spmm *job, struct panel panel,
                                   int64_t first, int64_t last)
{
    const int32_t *columns = job->columns;
    const WORDS *rows = (const WORDS *)panel.values;
    const size_t whole = (size_t)vectors * sizeof *rows, bytes = panel.count * size_of(job->out);
    struct rows out = from_column(job->out, panel.column);
    struct scout scout = {first, 0, 0};
    for (size_t at = 0; at < PANEL_LINES_AHEAD * LANES * 4 && scouted(&scout, job, last, 1); at += whole)
        fetch(rows + (size_t)columns[scout.edge++] * vectors, whole);
    for (int64_t row = first; row < last; row++) {
        FLOATS evens[2][PANEL_ROW_VECTORS] = {0}, odds[2][PANEL_ROW_VECTORS] = {0};
#define ADD(turn, source, weight)                                                  \
    EACH_VECTOR {                                                                  \
        WORDS words = rows[(size_t)(source) * vectors + v];                        \
        evens[turn][v] += weight * LEVEL(evens)(words, bf16);                      \
        odds[turn][v] += weight * LEVEL(odds)(words);                              \
    }
#define EDGE(turn, e)                                                              \
    fetch(rows + (size_t)columns[(e) + lead] * vectors, whole);                    \
    ADD(turn, columns[e], (weighted ? job->values[e] : 1))
        int64_t e = job->starts[row], end = is_skipped(job, row) ? e : job->starts[row + 1];
        fetch(row_of(out, row + ROWS_AHEAD / 2), whole);
        if (job->loops && !is_skipped(job, row)) {
            ADD(0, row, 1)
        }
        while (e < end) {
            int64_t stop = e + scouted(&scout, job, last, end - e), lead = scout.edge - e;
            for (; e + 2 <= stop; e += 2) {
                EDGE(0, e) EDGE(1, e + 1)
            }
            if (e < stop) {
                EDGE(0, e)
            }
            scout.edge = (e = stop) + lead;
        }
#undef EDGE
#undef ADD
        WORDS some[PANEL_ROW_VECTORS], *place = bytes == whole ? row_of(out, row) : some;
        float scale = job->row_scale ? job->row_scale[row] : 1;
        if (job->add && place == some)
            memcpy(memset(some, 0, whole), row_of(out, row), bytes);
        EACH_VECTOR {
            WORDS old = {0};
            if (job->add)
                old = place[v];
            place[v] = LEVEL(joined)(scale * (evens[0][v] + evens[1][v]) + LEVEL(evens)(old, bf16),
                                     scale * (odds[0][v] + odds[1][v]) + LEVEL(odds)(old), bf16);
        }
        if (place == some)
            memcpy(row_of(out, row), some, bytes);
    }
}

/* Overwrites the panel's columns of the output rows `first` to `last`, or adds to them. */
static void LEVEL(sum_panel)(const struct spmm *job, struct panel panel, int64_t first, int64_t last)
{
    switch (4 * (panel.words / LANES) + 2 * job->rows.bf16 + !!job->values) {
#define KIND(vectors, bf16, weighted)                                            \
    case 4 * vectors + 2 * bf16 + weighted:                                      \
        if (vectors * LANES * 4 % LINE_BYTES == 0)                               \
            LEVEL(sum_rows)(vectors, bf16, weighted, job, panel, first, last);   \
        break;
#define KINDS(vectors) KIND(vectors, 0, 0) KIND(vectors, 0, 1) KIND(vectors, 1, 0) KIND(vectors, 1, 1)
        KINDS(1) KINDS(2) KINDS(3) KINDS(4)
#undef KINDS
#undef KIND
    }
}

#undef EACH_VECTOR
#undef WORDS
#undef FLOATS
