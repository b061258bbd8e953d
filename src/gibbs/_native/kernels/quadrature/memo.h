/* A fixed-size table of recent results that threads share. A miss only costs time, so nobody waits for it. */
#ifndef GIBBS_QUADRATURE_MEMO_H
#define GIBBS_QUADRATURE_MEMO_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MEMO_WAYS 4

/* A slot is a hash, which is never 0, a key and a value, in 64-bit words. */
typedef struct {
    int64_t n_slots, key_words, value_words, stored;
    char locked;
    uint64_t slots[];
} quad_memo;

/* n_slots is a power of two. Release with free. */
static inline quad_memo *quad_new_memo(int64_t n_slots, int64_t key_words, int64_t value_words) {
    quad_memo *memo = calloc(1, sizeof *memo + n_slots * (1 + key_words + value_words) * sizeof(uint64_t));
    if (memo) memo->n_slots = n_slots, memo->key_words = key_words, memo->value_words = value_words;
    return memo;
}

static inline int memo_lock(quad_memo *memo) {
    for (int attempt = 0; attempt < 4096; attempt++)
        if (!__atomic_test_and_set(&memo->locked, __ATOMIC_ACQUIRE)) return 1;
    return 0;
}

static inline uint64_t memo_hash(const quad_memo *memo, const uint64_t *key) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < memo->key_words; i++) {
        hash = (hash ^ key[i] ^ key[i] >> 32) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 29;
    }
    return hash | (uint64_t)1 << 63;
}

static inline uint64_t *memo_slot(quad_memo *memo, uint64_t position) {
    return memo->slots + (position & (memo->n_slots - 1)) * (1 + memo->key_words + memo->value_words);
}

static inline int quad_recall(quad_memo *memo, const uint64_t *key, double *value) {
    const uint64_t hash = memo_hash(memo, key);
    int found = 0;
    if (!memo_lock(memo)) return 0;
    for (int way = 0; way < MEMO_WAYS && !found; way++) {
        const uint64_t *slot = memo_slot(memo, hash + way);
        found = slot[0] == hash && !memcmp(slot + 1, key, memo->key_words * sizeof *key);
        if (found) memcpy(value, slot + 1 + memo->key_words, memo->value_words * sizeof *value);
    }
    __atomic_clear(&memo->locked, __ATOMIC_RELEASE);
    return found;
}

static inline void quad_remember(quad_memo *memo, const uint64_t *key, const double *value) {
    const uint64_t hash = memo_hash(memo, key);
    if (!memo_lock(memo)) return;
    uint64_t *slot = memo_slot(memo, hash + memo->stored++ % MEMO_WAYS);
    for (int way = 0; way < MEMO_WAYS && slot[0]; way++)
        if (!*memo_slot(memo, hash + way)) slot = memo_slot(memo, hash + way);
    slot[0] = hash;
    memcpy(slot + 1, key, memo->key_words * sizeof *key);
    memcpy(slot + 1 + memo->key_words, value, memo->value_words * sizeof *value);
    __atomic_clear(&memo->locked, __ATOMIC_RELEASE);
}

#endif
