/* Chooses a family's loop for a block, and hands the samples that it could not do to the fallback. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "family.h"

enum { PIECE = 256, LONGEST_GROUP_BYTES = 256, REMEMBERED = 7 };

/* Hoisted terms, and what they are for. */
typedef struct {
    struct {
        gibbs_hoist *hoist;
        uint64_t wanted;
        double arg[GIBBS_MAX_ARGS];
    } key;
    double wide[GIBBS_MOST_HOISTED];
    float narrow[GIBBS_MOST_HOISTED];
    bool fits_float;
} memory;
static _Thread_local memory remembered[REMEMBERED];

typedef struct {
    const gibbs_family *family;
    gibbs_block *block;
    gibbs_fallback fallback;
    uint64_t wanted;
    void *out[GIBBS_MOST_OUTPUTS];
} request;

#define EACH_OUTPUT(k, wanted) \
    for (uint64_t rest = (wanted), k; rest && (k = (uint64_t)__builtin_ctzll(rest), 1); rest &= rest - 1)

static void **output_of(gibbs_block *block, int n_args, int k) {
    return k == 0 ? &block->value : k <= n_args ? &block->grad[k - 1] : &block->hess[k - 1 - n_args];
}

static double read_at(const void *values, int64_t i, bool single) {
    return single ? ((const float *)values)[i] : ((const double *)values)[i];
}

/* Some samples as a block of doubles: those at `places` by the fallback, or else n from `start` by a loop. */
static int run_piece(const request *r, const int *places, int start, int n) {
    const bool single = r->block->single;
    double buffers[r->block->n_args + __builtin_popcountll(r->wanted)][PIECE], (*next)[PIECE] = buffers;
    gibbs_block piece = *r->block;
    piece.n = n, piece.single = false;
    for (int a = 0; a < piece.n_args; a++, next++) {
        const void *from = piece.arg[a];
        for (int i = 0; i < n && places; i++) (*next)[i] = read_at(from, places[i], single);
        for (int i = 0; i < n && !places; i++) (*next)[i] = ((const float *)from)[start + i];
        piece.arg[a] = *next;
    }
    EACH_OUTPUT(k, r->wanted) *output_of(&piece, r->family->n_args, (int)k) = *next++;
    const gibbs_fallback slow = r->fallback;
    if (places ? slow.run(slow.object, &piece) : gibbs_run_family(r->family, &piece, slow)) return -1;
    EACH_OUTPUT(k, r->wanted) {
        const double *from = *output_of(&piece, r->family->n_args, (int)k);
        for (int i = 0; i < n && !places; i++) ((float *)r->out[k])[start + i] = (float)from[i];
        for (int i = 0; i < n && places; i++) {
            if (single) ((float *)r->out[k])[places[i]] = (float)from[i];
            else ((double *)r->out[k])[places[i]] = from[i];
        }
    }
    return 0;
}

static int redo_what_is_not_finite(const request *r) {
    int places[PIECE], count = 0;
    for (int i = 0; i < r->block->n; i++) {
        bool is_finite = true;
        EACH_OUTPUT(k, r->wanted) is_finite &= isfinite(read_at(r->out[k], i, r->block->single));
        if (!is_finite) places[count++] = i;
        if (count == PIECE || (count && i == r->block->n - 1)) {
            if (run_piece(r, places, 0, count)) return -1;
            count = 0;
        }
    }
    return 0;
}

static const gibbs_loop *loop_for(const request *r) {
    const gibbs_block *block = r->block;
    const gibbs_loops *loops = r->family->loops[block->isa][block->single];
    const uint32_t varying = ~block->uniform & ((1u << block->n_args) - 1);
    for (int i = 0; loops && i < GIBBS_MOST_LOOPS; i++) {
        const gibbs_loop *loop = &loops->loop[i];
        const bool has_outputs = loop->is_exact ? r->wanted == loop->outputs : !(r->wanted & ~loop->outputs);
        if (has_outputs && loop->quantities >> block->quantity & 1 && !(varying & ~loop->varying)) return loop;
    }
    return NULL;
}

/* NULL if a term is too small for a float. */
static const void *hoisted_for(const request *r, const gibbs_loop *loop) {
    const gibbs_block *block = r->block;
    memory *last = &remembered[(uintptr_t)loop->hoist % REMEMBERED];
    __typeof__(last->key) key = {loop->hoist, r->wanted, {0}};
    key.arg[GIBBS_IS_NORMALISED] = block->quantity != GIBBS_ENERGY;
    for (int a = GIBBS_SCALE; a < block->n_args; a++)
        key.arg[a] = loop->varying >> a & 1 ? 1 : read_at(block->arg[a], 0, block->single);
    if (memcmp(&key, &last->key, sizeof key)) {
        last->key = key, last->fits_float = true;
        memset(last->wide, 0, (size_t)loop->n_hoisted * sizeof(double));
        loop->hoist(key.arg, r->wanted, last->wide);
        for (int i = 0; i < loop->n_hoisted; i++) {
            last->narrow[i] = (float)last->wide[i];
            last->fits_float &= last->wide[i] == 0 || !(fabs(last->wide[i]) < FLT_MIN);
        }
    }
    return !block->single ? (const void *)last->wide : last->fits_float ? last->narrow : NULL;
}

/* A block that is too short goes through the same loop padded, and so gets the same bits as in a long one. */
static bool run_padded(const request *r, const gibbs_loop *loop, const void *hoisted) {
    const gibbs_block *block = r->block;
    const size_t size = block->single ? 4 : 8, used = (size_t)block->n * size;
    _Alignas(64) char buffers[GIBBS_MAX_ARGS + GIBBS_MOST_OUTPUTS][LONGEST_GROUP_BYTES];
    const void *arg[GIBBS_MAX_ARGS];
    void *out[GIBBS_MOST_OUTPUTS];
    for (int a = 0; a < r->family->n_args; a++) {
        if (!(loop->varying >> a & 1)) continue;
        uint32_t first[2];
        memcpy(&first[0], block->arg[a], 4), memcpy(&first[1], (const char *)block->arg[a] + size - 4, 4);
        for (size_t byte = 0; byte < LONGEST_GROUP_BYTES; byte += 8) memcpy(buffers[a] + byte, first, 8);
        arg[a] = memcpy(buffers[a], block->arg[a], used);
    }
    EACH_OUTPUT(k, loop->outputs) out[k] = buffers[GIBBS_MAX_ARGS + k];
    const bool is_finite = loop->run(&(gibbs_frame){loop->shortest, r->wanted, arg, out, hoisted});
    EACH_OUTPUT(k, r->wanted) memcpy(r->out[k], out[k], used);
    return is_finite;
}

static int run(request *r) {
    const gibbs_block *block = r->block;
    const gibbs_loop *loop = loop_for(r);
    const void *hoisted = loop ? hoisted_for(r, loop) : NULL;
    if (hoisted) {
        const gibbs_frame frame = {block->n, r->wanted, block->arg, r->out, hoisted};
        const bool is_finite = block->n < loop->shortest ? run_padded(r, loop, hoisted) : loop->run(&frame);
        return is_finite ? 0 : redo_what_is_not_finite(r);
    }
    if (!block->single) return r->fallback.run(r->fallback.object, r->block);
    for (int start = 0; start < block->n; start += PIECE)
        if (run_piece(r, NULL, start, block->n - start < PIECE ? (int)block->n - start : PIECE)) return -1;
    return 0;
}

/* The value tells of some rare cases, so it is computed even if it is not wanted. */
__attribute__((noinline)) static int run_with_spare_value(request *r) {
    double value[GIBBS_LONG_BLOCK];
    r->out[0] = value;
    return run(r);
}

int gibbs_run_family(const gibbs_family *family, gibbs_block *block, gibbs_fallback fallback) {
    const int n = family->n_args;
    const int n_outputs = 1 + (block->order > 0) * n + (block->order > 1) * gibbs_pair(n, 0);
    request r;
    r.family = family, r.block = block, r.fallback = fallback, r.wanted = 1;
    if (block->n <= 0) return 0;
    if (block->n_args < n) return fallback.run(fallback.object, block);
    for (int k = 0; k < n_outputs; k++) {
        void *output = *output_of(block, n, k);
        if (k < GIBBS_MOST_OUTPUTS) r.out[k] = output, r.wanted |= (uint64_t)(output != NULL) << k;
        else if (output) return fallback.run(fallback.object, block);
    }
    return block->value ? run(&r) : run_with_spare_value(&r);
}
