/* Cross-entropy and logsumexp on rows of logits. */
#ifndef GIBBS_SOFTMAX_H
#define GIBBS_SOFTMAX_H

#include "dispatch.h"

/* What y holds: nothing (logsumexp), a label per row as a double, or a row of class probabilities. */
enum { GIBBS_NO_TARGET, GIBBS_LABELS, GIBBS_PROBABILITIES };

typedef struct {
    int target;
    double ignored_label; /* NaN for none */
    double tolerance;     /* on the sum of a row of probabilities */
} gibbs_softmax;

/* Sets *bad_target for a label out of range, or probabilities that do not sum to 1. */
GIBBS_VARIANTS(gibbs_run_softmax, (const gibbs_softmax *options, const gibbs_block *block, int *bad_target));

#endif
