/* The attention of a batch of edges, for four heads at a time or else for one.
 * GCC leaves loops with choices in them scalar, so these use vectors and masks. */
typedef float quad __attribute__((vector_size(16)));
typedef int32_t quad_mask __attribute__((vector_size(16)));

#define FOUR(value) ((value) - (quad){0})

ALWAYS_INLINE quad choose(quad_mask which, quad yes, quad no)
{
    return (quad)((which & (quad_mask)yes) | (~which & (quad_mask)no));
}

/* The choice keeps a multiply-add from fusing, so that every pass rounds a logit alike. */
ALWAYS_INLINE quad logit(quad score) { return choose(score > 0, score, NEGATIVE_SLOPE * score); }
ALWAYS_INLINE quad slope(quad score) { return choose(score > 0, FOUR(1), FOUR(NEGATIVE_SLOPE)); }

/* From here on, `group` is 1 or 4 and a constant once inlined. */
ALWAYS_INLINE quad read_heads(int group, const float *place)
{
    return group == 1 ? FOUR(*place) : (quad){place[0], place[1], place[2], place[3]};
}

ALWAYS_INLINE void write_heads(int group, float *place, quad values) { memcpy(place, &values, 4 * (size_t)group); }

#define AT(field) (batch->field + (size_t)e * heads + h)
#define READ(place) read_heads(group, place)
#define WRITE(place, values) write_heads(group, place, values)

/* What the loops over a batch read. Held apart from it, these stay in registers while they write to it. */
struct walk {
    const int32_t *columns;
    const float *values, *scalars;
    size_t stride;
    int count;
};

ALWAYS_INLINE struct walk walk_over(const struct batch *batch, const float *scalars, size_t stride)
{
    return (struct walk){batch->columns, batch->values, scalars, stride, batch->count};
}

/* Returns the scalars at an edge's other end, and asks for those of a coming edge. */
ALWAYS_INLINE const float *other_end(struct walk walk, int e)
{
    fetch(walk.scalars + (size_t)walk.columns[e + PREFETCH_SCALARS] * walk.stride, 4);
    return walk.scalars + (size_t)walk.columns[e] * walk.stride;
}

/* Raises the top logits of the heads from `h` to the batch's. Sets its weights as shares, its exponents and `kept`. */
ALWAYS_INLINE void raise_top(int group, size_t heads, size_t h, const float *scores, struct batch *restrict batch, float *softmax)
{
    struct walk walk = walk_over(batch, scores + h, SCORE_FIELDS * heads);
    quad target = READ(softmax + TARGET_SCORE * heads + h), old_top = READ(softmax + TOP * heads + h), top = old_top;
    for (int e = 0; e < walk.count; e++) {
        quad own = logit(target + READ(other_end(walk, e)));
        WRITE(AT(exponents), own), WRITE(AT(shares), FOUR(walk.values[e]));
        top = choose(own > top, own, top);
    }
    for (int e = 0; e < walk.count; e++)
        WRITE(AT(exponents), READ(AT(exponents)) - top);
    WRITE(softmax + TOP * heads + h, top), WRITE(batch->kept + h, old_top - top);
}

/* Then adds the shares to those heads' totals, and sets the factors for `sums`. */
ALWAYS_INLINE void add_up(int group, size_t heads, size_t h, struct batch *restrict batch, float *softmax)
{
    quad earlier = READ(softmax + TOTAL * heads + h), total = {0};
    for (int k = 0; k < group; k++)
        if (earlier[k] != 0)
            earlier[k] *= exp_nonpositive(batch->kept[h + (size_t)k]);
    for (int e = 0; e < batch->count; e++)
        total += READ(AT(shares));
    total += earlier;
    WRITE(softmax + TOTAL * heads + h, total), WRITE(batch->kept + h, earlier), WRITE(batch->scale + h, 1 / total);
}

/* Sets each edge's exponent, its weight over its target's total, and its slope. `own` is the row's
 * softmax or, `of_source`, its score.
 *
 * A slope common to a target's edges adds up to nothing. Taking the top edge's away makes that
 * exactly nothing, where Adam would blow rounding errors up into steps. */
ALWAYS_INLINE void reweigh(int group, size_t heads, size_t h, bool of_source, const float *scalars,
                           struct batch *restrict batch, const float *restrict own)
{
    struct walk walk = walk_over(batch, scalars + h, (of_source ? SOFTMAX_FIELDS : SCORE_FIELDS) * heads);
    quad base = of_source ? FOUR(0) : slope(READ(own + TOP * heads + h));
    for (int e = 0; e < walk.count; e++) {
        const float *other = other_end(walk, e), *softmax = of_source ? other : own + h;
        quad score = READ(softmax + TARGET_SCORE * heads) + READ(of_source ? own + h : other);
        WRITE(AT(exponents), logit(score) - READ(softmax + TOP * heads));
        WRITE(AT(shares), walk.values[e] / READ(softmax + TOTAL * heads));
        WRITE(AT(sloped), slope(score) - base);
    }
}

/* Adds the sloped attention to `sums`, each times its target's mean pull if there is a `softmax`. */
ALWAYS_INLINE void add_sloped(int group, size_t heads, size_t h, const struct batch *batch, const float *softmax, float *sums)
{
    quad sum = READ(sums + h);
    for (int e = 0; e < batch->count; e++) {
        quad sloped = READ(AT(sloped));
        size_t pull = ((size_t)batch->columns[e] * SOFTMAX_FIELDS + MEAN_PULL) * heads + h;
        sum += softmax ? choose(sloped != 0, sloped * READ(softmax + pull), FOUR(0)) : sloped;
    }
    WRITE(sums + h, sum);
}

#undef AT
#undef WRITE
#undef READ
#undef FOUR

/* The usual numbers of heads are constants, which makes their loops shorter. */
#define EACH_GROUP(function, ...)                             \
    for (size_t h = 0; h < heads; h += heads % 4 ? 1 : 4)     \
        heads == 1   ? function(1, 1, 0, __VA_ARGS__)         \
        : heads == 4 ? function(4, 4, 0, __VA_ARGS__)         \
        : heads % 4  ? function(1, heads, h, __VA_ARGS__)     \
                     : function(4, heads, h, __VA_ARGS__)
