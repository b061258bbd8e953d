/* The vector functions on their own, so that their accuracy can be tested. */
#include "dispatch.h"

GIBBS_VARIANTS(gibbs_run_function, (int function, const gibbs_block *block));
