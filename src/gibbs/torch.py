"""Any gibbs loss as a differentiable log-probability or a criterion in PyTorch.

On the CPU gibbs's kernels share the tensors' memory. Elsewhere the loss runs in PyTorch's operations.
"""

from gibbs._base.optional import require as _require

_require("gibbs.torch", "torch")

from gibbs._adapters.pytorch.criterion import NLLLoss, log_prob  # noqa: E402
from gibbs._adapters.pytorch.distribution import distribution  # noqa: E402
from gibbs._adapters.pytorch.last_layer import fit_last_layer, last_layer_features  # noqa: E402

__all__ = ["NLLLoss", "distribution", "fit_last_layer", "last_layer_features", "log_prob"]
