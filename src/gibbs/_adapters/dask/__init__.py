"""Distributions and fits on Dask arrays. Nothing here is imported until such an array is met."""

from gibbs._base.optional import require

require("A Dask array", "dask")
require("gibbs on Dask arrays", "threadpoolctl")

from gibbs._adapters.dask.arrays import all_lazy, read  # noqa: E402
from gibbs._adapters.dask.chunked_rows import rows  # noqa: E402
from gibbs._adapters.dask.distribution import apply, evaluate, given  # noqa: E402
from gibbs._adapters.dask.frames import LazyIndex  # noqa: E402
from gibbs._adapters.dask.tasks import as_matrix, map_rows  # noqa: E402

__all__ = ["LazyIndex", "all_lazy", "apply", "as_matrix", "evaluate", "given", "map_rows", "read", "rows"]
