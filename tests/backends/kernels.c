/* Writes what the training kernels make of seeded inputs, as floats, to compare two processors. */
#include <stdio.h>

#ifdef ATTENTION /* its names clash with the SpMM's */
#include "cpu/attention.h"
#include "cpu/random.h"
#else
#include "cpu/blocks.h"
#include "cpu/learning.h"
#include "cpu/rows.h"
#include "cpu/spmm.h"
#include "cpu/panels.h" /* after the SpMM's job */
#include "cpu/zero_skipping.h"
#endif

enum { COUNT = 60, DEGREE = 9, EDGES = COUNT * DEGREE, WIDEST = 132, SIZE = WIDEST * WIDEST };

static int64_t starts[COUNT + 1], ids[COUNT];
static int32_t columns[EDGES], labels[COUNT];
static float values[EDGES], a[SIZE], b[SIZE], c[SIZE], out[SIZE];

/* A third are zero. All are exact, so both processors start from the same bits. */
static void fill(float *place, size_t count)
{
    static int64_t drawn;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_row(1, drawn++);
        place[i] = bits % 3 ? (float)(bits >> 54) / 512 - 1 : 0;
    }
}

static void show(const float *place, size_t count) { fwrite(place, sizeof *place, count, stdout); }

#ifdef ATTENTION
static void run(enum simd_level level, size_t width)
{
    size_t heads = width % 4 ? 1 : 4;
    static float softmax[COUNT * SOFTMAX_FIELDS * 4], of_scores[COUNT * SCORE_FIELDS * 4];
    for (size_t i = 0; i < COUNT; i++)
        for (size_t h = 0; h < heads; h++)
            softmax[i * SOFTMAX_FIELDS * heads + h] = b[(i * SCORE_FIELDS + AS_TARGET) * heads + h];
    struct rows rows = {a, COUNT, width, width, false}, gradient = {c, COUNT, width, width, false};
    struct attention job = {
        .near = {starts, columns, values, EDGES, NULL, rows, b}, .heads = heads, .head_width = width / heads,
        .own_rows = gradient, .own_scores = b, .softmax = softmax, .score_gradient = of_scores,
        .out = {out, COUNT, width, width, false},
    };
    attention_rows(level, ATTEND, &job, 0, COUNT);
    show(out, COUNT * width);
    attention_rows(level, TARGETS_BACKWARD, &job, 0, COUNT);
    job.near.rows = gradient, job.near.scalars = softmax, job.own_rows = rows;
    attention_rows(level, SOURCES_BACKWARD, &job, 0, COUNT);
    show(out, COUNT * width);
    show(of_scores, COUNT * SCORE_FIELDS * heads);
}
#else
/* The rows are whole steps, which bytes hold exactly whatever their draws. */
static void run_panels(enum simd_level level, size_t width)
{
    static uint16_t halves[SIZE], sums[SIZE];
    static uint32_t memory[COUNT * LINE_BYTES / 4];
    static float steps[WIDEST + LINE_BYTES];
    for (size_t i = 0; i < COUNT * width; i++)
        halves[i] = narrowed((float)(int)(127 * a[i]));
    for (size_t j = 0; j < WIDEST + LINE_BYTES; j++)
        steps[j] = 1;
    for (size_t size = 1; size <= 4; size *= 2) {
        struct rows rows = {size < 4 ? (void *)halves : a, COUNT, width, width, size < 4}, result = rows;
        result.values = size < 4 ? (void *)sums : out;
        struct spmm job = {.starts = starts, .columns = columns, .rows = rows, .out = result, .loops = true};
        for (size_t column = 0; column < width; column += LINE_BYTES / size) {
            struct panel panel = {memory, column, at_most(LINE_BYTES / size, width - column), LINE_BYTES / 4,
                                  size == 1 ? steps : NULL};
            fill_panel(level, &job, panel, 0, COUNT);
            sum_panel(level, &job, panel, 0, COUNT);
        }
        show(load_block(level, result, 0, COUNT, out), COUNT * width);
    }
}

static void run(enum simd_level level, size_t width)
{
    static uint16_t halves[SIZE];
    static uint8_t ones[SIZE];
    static float standardised[SIZE], deviations[COUNT];
    struct rows rows = {a, COUNT, width, width, false}, result = {out, COUNT, width, width, false};
    struct rows rounded = {halves, COUNT, width, width, true}, gradient = {c, COUNT, width, width, false};
    size_t size = COUNT * width;

    copy_rows(level, rows, NULL, rounded, NULL, 0, COUNT);
    show(load_block(level, rounded, 0, COUNT, out), size);
    for (int kind = 0; kind < 2; kind++) {
        struct spmm job = {.starts = starts, .columns = columns, .values = values,
                           .rows = kind ? rounded : rows, .out = result, .add = kind, .loops = kind,
                           .row_scale = kind ? b : NULL, .column_scale = kind ? c : NULL};
        spmm_rows(level, &job, 0, COUNT);
        show(out, size);
    }
    run_panels(level, width);
    if (width >= LEAST_WIDTH) {
        struct block sparse = {a, COUNT, width};
        sparse_matmul(level, sparse, (struct block){b, width, width}, out, false);
        sparse_transposed_matmul(level, sparse, (struct block){c, COUNT, width}, out);
        show(out, size);
    }
    struct dropout dropout = {7, ids, 1 << 22, 4.0f / 3};
    struct norm norm = {b, b + width, {standardised, COUNT, width, width, false}, deviations};
    dropout_rows(level, rounded, result, 0, COUNT, dropout);
    combine_rows(level, 0.5f, result, 2, gradient, result, 0, COUNT);
    show(out, size);
    activate_rows(level, rows, rows, 0, COUNT, c, norm, dropout);
    show(a, size);
    activate_backward_rows(level, gradient, rows, 0, COUNT, dropout.scale, norm, out);
    show(c, size);
    memset(ones, 1, COUNT);
    float losses[] = {(float)softmax_rows(level, a, (int)width, 0, COUNT, labels, NULL, 1),
                      (float)sigmoid_rows(level, b, (int)width, 0, COUNT, ones, ones, NULL, 1)};
    show(losses, 2), show(a, size), show(b, size);
}
#endif

int main(void)
{
    for (int i = 0; i < COUNT; i++)
        starts[i + 1] = DEGREE * (i + 1), ids[i] = i, labels[i] = i % 4 - 1;
    for (int e = 0; e < EDGES; e++)
        columns[e] = (int32_t)(random_row(2, e) % COUNT), values[e] = (float)(1 + e % 3);
    size_t widths[] = {3, 8, 16, 47, 64, WIDEST};
    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
        fill(a, SIZE), fill(b, SIZE), fill(c, SIZE), fill(out, SIZE);
        run(simd_detect(), widths[i]);
    }
    fputs(simd_name(simd_detect()), stderr);
}
