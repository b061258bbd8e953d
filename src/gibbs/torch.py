"""Any gibbs loss as a differentiable log-probability or a criterion in PyTorch.

The kernels run on the CPU and share memory with its tensors. Tensors on another device are copied to the
host, and the results are copied back.
"""

from gibbs._adapters import require as _require

_require("gibbs.torch", torch="torch")

from gibbs._adapters.pytorch.criterion import NLLLoss, log_prob  # noqa: E402
from gibbs._adapters.pytorch.last_layer import fit_last_layer, last_layer_features  # noqa: E402

__all__ = ["NLLLoss", "fit_last_layer", "last_layer_features", "log_prob"]
