/* The table's kernels, by instruction set. Each gives NaN for a sample that the table cannot settle. */
#ifndef GIBBS_TABLE_VARIANTS_H
#define GIBBS_TABLE_VARIANTS_H

#include "dispatch.h"
#include "patches.h"

GIBBS_VARIANTS64(table_probabilities, (const table_view *, const gibbs_block *));
GIBBS_VARIANTS64(table_quantiles, (const table_view *, const gibbs_block *));
GIBBS_VARIANTS64(table_patches, (const table_view *, const patchwork *, const gibbs_block *));
GIBBS_VARIANTS64(table_log_partition, (const table_view *, const gibbs_block *, table_partition *));
GIBBS_VARIANTS64(table_partition_derivatives,
                 (const table_view *, const gibbs_block *, const table_end *, table_partition *));

#endif
