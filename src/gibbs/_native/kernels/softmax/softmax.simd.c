/* Feeds the rows of a block to the passes: a few long rows at a time, or several tiles of short ones. */
#include "passes.h"
#if GIBBS_VECTOR_BYTES == 32
#include "halves.h"
#else
#define RETURN_IF_NARROW(...)
#endif

/* Each pass over a tile waits on the one before, so a batch of tiles takes each pass in turn. */
enum { MOST_ACROSS = 64, MOST_TILES = 8, BATCH_VECTORS = 128, BATCH_LOGITS = 8192 / sizeof(real) };

enum { IGNORED = -1, INVALID = -2 };

/* Each label, or else IGNORED, INVALID or NaN. They are told apart before they are rounded to float. */
INLINE doubles classify(doubles label, int64_t width, double ignored_label) {
    typedef __typeof__(label < 0) truths;
    const truths is_ignored = label == ignored_label;
    const truths is_invalid = (label < 0) | (label >= (double)width) | ((label + 0x1p52) - 0x1p52 < label) |
                              ((label + 0x1p52) - 0x1p52 > label);
    const truths checked = (is_invalid & (truths)((doubles){0} + INVALID)) | (~is_invalid & (truths)label);
    return (doubles)((is_ignored & (truths)((doubles){0} + IGNORED)) | (~is_ignored & checked));
}

/* A NaN label makes its row NaN. */
INLINE void read_labels(stream *s, const double *given, int64_t n_rows, int64_t width, double ignored_label,
                        int *bad_target) {
    const vec label = to_reals(classify(load_doubles(given, 0, n_rows), width, ignored_label),
                               classify(load_doubles(given, LANES - DOUBLES, n_rows), width, ignored_label));
    *bad_target |= any_lane(eq(label, splat(INVALID)));
    s->ignored = eq(label, splat(IGNORED));
    s->label = vmax(label, splat(0));
    s->inverse_scale = choose(is_nan(label), label, s->inverse_scale);
}

INLINE void read_rows(stream *s, const gibbs_softmax *options, const gibbs_block *block, int64_t row,
                      int64_t n_rows, int target, int *bad_target) {
    s->ignored = ne(splat(0), splat(0));
    s->inverse_scale = s->weight = splat(1), s->label = s->label_logit = splat(0);
    if (target == GIBBS_NO_TARGET) return;
    s->inverse_scale = 1 / load_per_row((const real *)block->arg[GIBBS_SCALE] + row, n_rows);
    if (block->weight) s->weight = load_doubles_per_row(block->weight + row, n_rows);
    if (block->quantity == GIBBS_ENERGY) s->weight = -s->weight;
    if (target == GIBBS_LABELS)
        read_labels(s, (const double *)block->arg[GIBBS_Y] + row, n_rows, block->width,
                    options->ignored_label, bad_target);
}

INLINE void write_rows(const stream *s, const gibbs_softmax *options, const gibbs_block *block, int64_t row,
                       int64_t n_rows, int target, bool rare, int *bad_target) {
    if (target == GIBBS_PROBABILITIES)
        *bad_target |= any_lane(gt(vabs(s->mass - 1), splat((real)options->tolerance)));
    vec value = drop(s->ignored, block->quantity == GIBBS_ENERGY ? 0 - s->value : s->value);
    store_per_row((real *)block->value + row, value, n_rows);
    if (rare && block->grad[GIBBS_SCALE])
        store_per_row((real *)block->grad[GIBBS_SCALE] + row, s->grad_scale, n_rows);
}

INLINE real *row_of(const void *rows, int64_t offset) { return rows ? (real *)rows + offset : NULL; }

INLINE void point_ahead(stream *s, const gibbs_block *block, int64_t offset) {
    s->next_logits = row_of(block->arg[GIBBS_F], offset);
    s->next_grad = block->grad[GIBBS_F] ? row_of(block->grad[GIBBS_F], offset) : s->next_logits;
}

/* What conclude left in one lane of a tile, for the row that it belongs to. */
INLINE void take_lane(stream *row, const stream *tile, int lane) {
#define TAKE(field) row->field = splat(tile->field[lane])
    TAKE(label), TAKE(label_logit), TAKE(inverse_scale), TAKE(weight), TAKE(top), TAKE(sums[N_AT_TOP]);
    TAKE(others), TAKE(share), TAKE(log_total), TAKE(to_gradient), TAKE(at_target);
    row->silent = ne(splat(keep(tile->silent, splat(1))[lane]), splat(0));
}

INLINE stream long_row(const gibbs_block *block, int64_t row, int64_t rows_ahead, bool soft) {
    const int64_t offset = row * block->width;
    stream s;
    s.logits = row_of(block->arg[GIBBS_F], offset), s.length = block->width;
    s.probabilities = soft ? row_of(block->arg[GIBBS_Y], offset) : NULL;
    s.grad = row_of(block->grad[GIBBS_F], offset), s.grad_y = row_of(block->grad[GIBBS_Y], offset);
    s.hess = row_of(block->hess[gibbs_pair(GIBBS_F, GIBBS_F)], offset);
    point_ahead(&s, block, offset + rows_ahead * block->width);
    return s;
}

/* As many rows as stay in the first cache are concluded together, so that none waits for a logarithm. */
INLINE void run_long_rows(const gibbs_softmax *options, const gibbs_block *block, int *bad_target, int target,
                          bool rare) {
    const bool soft = target == GIBBS_PROBABILITIES;
    const int64_t batch_rows = at_most_lanes(1 + BATCH_LOGITS / block->width);
    for (int64_t first = 0; first < block->n; first += batch_rows) {
        const int count = (int)(block->n - first < batch_rows ? block->n - first : batch_rows);
        if (count < 1) __builtin_unreachable(); /* or GCC 15 takes the sums for uninitialised */
        real tops[LANES], label_logits[LANES];
        vec sums[N_SUMS][LANES];
        stream tile;
        read_rows(&tile, options, block, first, count, target, bad_target);
        for (int i = 0; i < count; i++) {
            stream s = long_row(block, first + i, batch_rows, soft);
            find_top(&s, false);
            tops[i] = s.top[0], label_logits[i] = s.logits[(int64_t)tile.label[i]];
        }
        for (int i = 0; i < count; i++) {
            stream s = long_row(block, first + i, batch_rows, soft);
            s.top = splat(tops[i]), s.inverse_scale = splat(tile.inverse_scale[i]);
            exponentiate(&s, soft, false, rare);
            EACH_NEEDED_SUM sums[sum][i] = s.sums[sum];
        }
        tile.top = load_per_row(tops, count), tile.label_logit = load_per_row(label_logits, count);
        for (int i = count; i < LANES; i++) EACH_NEEDED_SUM sums[sum][i] = sums[sum][count - 1];
        EACH_NEEDED_SUM tile.sums[sum] = sum_each(sums[sum]);
        conclude(&tile, target, rare);
        write_rows(&tile, options, block, first, count, target, rare, bad_target);
        for (int i = 0; target != GIBBS_NO_TARGET && i < count; i++) {
            stream s = long_row(block, first + i, batch_rows, soft);
            take_lane(&s, &tile, i);
            differentiate(&s, soft, false, rare);
        }
    }
}

/* These and the variants stay apart, since one long function takes four times as long to compile. */
__attribute__((noinline)) static void read_tile(const real *rows, int64_t n_rows, int64_t width, vec *tile) {
    RETURN_IF_NARROW(halves_to_columns, rows, tile)
    rows_to_columns(rows, n_rows, width, tile);
}
__attribute__((noinline)) static void write_tile(const vec *tile, int64_t n_rows, int64_t width, real *rows) {
    RETURN_IF_NARROW(columns_to_halves, tile, rows)
    columns_to_rows(tile, n_rows, width, rows);
}

INLINE void run_short_rows(const gibbs_softmax *options, const gibbs_block *block, int *bad_target,
                           int target, bool rare) {
    const bool soft = target == GIBBS_PROBABILITIES;
    const int64_t width = block->width, room = whole_vectors(width);
    const int64_t batch_rows =
        LANES * (BATCH_VECTORS / room < MOST_TILES ? BATCH_VECTORS / room : MOST_TILES);
    real *const outputs[3] = {block->grad[GIBBS_F], rare ? block->grad[GIBBS_Y] : NULL,
                              rare ? block->hess[gibbs_pair(GIBBS_F, GIBBS_F)] : NULL};
    vec logits[BATCH_VECTORS], probabilities[BATCH_VECTORS], results[3][BATCH_VECTORS];
    stream tiles[MOST_TILES], *s;
    for (int64_t first = 0, row, at; first < block->n; first += batch_rows) {
        const int64_t end = first + batch_rows < block->n ? first + batch_rows : block->n;
#define EACH_TILE for (s = tiles, row = first, at = 0; row < end; s++, row += LANES, at += room)
        EACH_TILE {
            read_tile(row_of(block->arg[GIBBS_F], row * width), block->n - row, width, logits + at);
            if (soft)
                read_tile(row_of(block->arg[GIBBS_Y], row * width), block->n - row, width, probabilities + at);
        }
        EACH_TILE {
            s->logits = (real *)(logits + at), s->probabilities = (real *)(probabilities + at),
            s->length = width * LANES;
            s->grad = outputs[0] ? (real *)(results[0] + at) : NULL;
            s->grad_y = outputs[1] ? (real *)(results[1] + at) : NULL;
            s->hess = outputs[2] ? (real *)(results[2] + at) : NULL;
            point_ahead(s, block, (row + batch_rows) * width);
            read_rows(s, options, block, row, block->n - row, target, bad_target);
            if (target == GIBBS_LABELS) find_top_and_label(s);
            else find_top(s, true);
        }
        EACH_TILE exponentiate(s, soft, true, rare);
        EACH_TILE {
            conclude(s, target, rare);
            write_rows(s, options, block, row, block->n - row, target, rare, bad_target);
        }
        if (target == GIBBS_NO_TARGET) continue;
        EACH_TILE differentiate(s, soft, true, rare);
        for (int i = 0; i < 3; i++)
            if (outputs[i])
                EACH_TILE write_tile(results[i] + at, block->n - row, width, outputs[i] + row * width);
    }
}

#define VARIANT(name, target, rare)                                                                      \
    __attribute__((noinline)) static void name(const gibbs_softmax *options, const gibbs_block *block,   \
                                               int *bad_target) {                                        \
        (block->width <= MOST_ACROSS) ? run_short_rows(options, block, bad_target, target, rare)         \
                                      : run_long_rows(options, block, bad_target, target, rare);         \
    }
VARIANT(no_target, GIBBS_NO_TARGET, false)
VARIANT(labels, GIBBS_LABELS, false)
VARIANT(rare_labels, GIBBS_LABELS, true)
VARIANT(probabilities, GIBBS_PROBABILITIES, false)
VARIANT(rare_probabilities, GIBBS_PROBABILITIES, true)

void TARGET(gibbs_run_softmax)(const gibbs_softmax *options, const gibbs_block *block, int *bad_target) {
    const bool rare = block->order == 2 || block->grad[GIBBS_SCALE] || block->grad[GIBBS_Y];
    if (options->target == GIBBS_NO_TARGET)
        no_target(options, block, bad_target);
    else if (options->target == GIBBS_LABELS)
        (rare ? rare_labels : labels)(options, block, bad_target);
    else
        (rare ? rare_probabilities : probabilities)(options, block, bad_target);
}
