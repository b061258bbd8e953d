/* Feeds the rows of a block to the passes: one long row at a time, or several tiles of short ones. */
#include "passes.h"

/* Each pass over a tile waits on the one before, so a batch of tiles takes each pass in turn. */
enum { MOST_ACROSS = 64, MOST_TILES = 8, BATCH_VECTORS = 128 };

/* Checks the labels of n_rows rows: a vector of them, or one in every lane. A NaN label makes its row NaN. */
INLINE void read_labels(stream *s, const double *given, int64_t n_rows, int64_t width, double ignored_label,
                        int *bad_target) {
    widened labels;
    read_doubles_per_row(given, n_rows, &labels);
    /* The differences are taken in double, and magnified so that none rounds to 0. */
    vec label = __builtin_convertvector(labels, vec);
    vec rounding = __builtin_convertvector((labels - __builtin_convertvector(label, widened)) * 1e300, vec);
    s->ignored = eq(__builtin_convertvector((labels - ignored_label) * 1e300, vec), splat(0));
    mask in_range = mask_and(ge(label, splat(0)), lt(label, splat((real)width)));
    mask valid = mask_and(in_range, mask_and(eq(vround(label), label), eq(rounding, splat(0))));
    *bad_target |= any_lane(mask_not(mask_or(mask_or(valid, s->ignored), is_nan(label))));
    s->label = keep(valid, label);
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

INLINE void run_long_rows(const gibbs_softmax *options, const gibbs_block *block, int *bad_target, int target,
                          bool rare) {
    const bool soft = target == GIBBS_PROBABILITIES;
    for (int64_t row = 0; row < block->n; row++) {
        const int64_t offset = row * block->width;
        stream s;
        s.logits = row_of(block->arg[GIBBS_F], offset), s.length = block->width;
        s.probabilities = soft ? row_of(block->arg[GIBBS_Y], offset) : NULL;
        s.grad = row_of(block->grad[GIBBS_F], offset), s.grad_y = row_of(block->grad[GIBBS_Y], offset);
        s.hess = row_of(block->hess[gibbs_pair(GIBBS_F, GIBBS_F)], offset);
        point_ahead(&s, block, offset + block->width);
        read_rows(&s, options, block, row, 1, target, bad_target);
        if (target == GIBBS_LABELS) s.label_logit = splat(s.logits[(int64_t)s.label[0]]);
        find_top(&s, false);
        exponentiate(&s, soft, false, rare);
        conclude(&s, target, rare);
        write_rows(&s, options, block, row, 1, target, rare, bad_target);
        if (target != GIBBS_NO_TARGET) differentiate(&s, soft, false, rare);
    }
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
            rows_to_columns(row_of(block->arg[GIBBS_F], row * width), block->n - row, width, logits + at);
            if (soft)
                rows_to_columns(row_of(block->arg[GIBBS_Y], row * width), block->n - row, width,
                                probabilities + at);
        }
        EACH_TILE {
            s->logits = (real *)(logits + at), s->probabilities = (real *)(probabilities + at),
            s->length = width * LANES;
            s->grad = outputs[0] ? (real *)(results[0] + at) : NULL;
            s->grad_y = outputs[1] ? (real *)(results[1] + at) : NULL;
            s->hess = outputs[2] ? (real *)(results[2] + at) : NULL;
            point_ahead(s, block, (row + batch_rows) * width);
            read_rows(s, options, block, row, block->n - row, target, bad_target);
            find_top(s, true);
            vec column = splat(0), label_logit = column;
            for (int64_t j = 0; target == GIBBS_LABELS && j < width; j++, column += 1)
                label_logit = choose(eq(column, s->label), logits[at + j], label_logit);
            s->label_logit = label_logit;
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
                EACH_TILE columns_to_rows(results[i] + at, block->n - row, width, outputs[i] + row * width);
    }
}

#define RUN_FOR(target, rare)                                                              \
    (block->width <= MOST_ACROSS ? run_short_rows(options, block, bad_target, target, rare) \
                                 : run_long_rows(options, block, bad_target, target, rare))

void TARGET(gibbs_run_softmax)(const gibbs_softmax *options, const gibbs_block *block, int *bad_target) {
    const bool rare = block->order == 2 || block->grad[GIBBS_SCALE] || block->grad[GIBBS_Y];
    if (options->target == GIBBS_NO_TARGET)
        RUN_FOR(GIBBS_NO_TARGET, false);
    else if (options->target == GIBBS_LABELS)
        rare ? RUN_FOR(GIBBS_LABELS, true) : RUN_FOR(GIBBS_LABELS, false);
    else
        rare ? RUN_FOR(GIBBS_PROBABILITIES, true) : RUN_FOR(GIBBS_PROBABILITIES, false);
}
