/* exp, expm1, log and log1p on vectors, each within 3 ULP over its whole range
 * (tests/core/test_vector_math.py). */
#include "vecmath/exp.h"
#include "vecmath/log.h"
