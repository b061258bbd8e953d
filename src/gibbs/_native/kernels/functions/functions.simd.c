#include "block.h"
#include "tiles.h"
#include "vecmath.h"

void TARGET(gibbs_run_function)(int function, const gibbs_block *block) {
    for (int64_t i = 0; i < block->n; i += LANES) {
        vec x = load_per_row((const real *)block->arg[GIBBS_F] + i, block->n - i);
        vec y = function == 0 ? vexp(x) : function == 1 ? vexpm1(x) : function == 2 ? vlog(x) : vlog1p(x);
        store_per_row((real *)block->value + i, y, block->n - i);
    }
}
