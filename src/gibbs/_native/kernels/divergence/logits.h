/* Entropy, cross-entropy and KL divergence of softmax distributions, straight from their logits. */
#ifndef GIBBS_LOGITS_H
#define GIBBS_LOGITS_H

#include <stdint.h>

enum { GIBBS_ENTROPY = 16, GIBBS_CROSS_ENTROPY, GIBBS_KL };

/* n rows of logits for q and for p, with a temperature for each row. The entropy is q's, and ignores p. */
typedef struct {
    int64_t n;
    int64_t width; /* 0: each row is one logit f, which stands for the two classes (0, f) */
    int quantity;
    const void *q, *p, *q_temperature, *p_temperature;
    void *value;
} gibbs_logits;

#ifndef GIBBS_TARGET
#include "../dispatch.h"
GIBBS_VARIANTS(gibbs_logit_divergence, (const gibbs_logits *rows));
#endif

#endif
