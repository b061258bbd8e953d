"""Records what a network feeds to its last layer, and fits that layer anew."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import gibbs
from gibbs._adapters.pytorch import entry
from gibbs._base.arrays import Array
from gibbs._base.storage import public_in
from gibbs._model.loss import check_loss, family_of


@public_in("gibbs.torch")
def last_layer_features(
    network: nn.Module,
    inputs: Tensor | tuple[Tensor, ...],
    *,
    layer: nn.Module | str | None = None,
    batch_size: int = 1024,
) -> Array:
    """What a network feeds to its last layer, as a NumPy array with a row for each sample.

    The network runs in evaluation mode without gradients, and is left as it was found.

    Parameters
    ----------
    inputs
        A tensor with a row for each sample, or a tuple of them for a network of several arguments.
    layer
        The last layer, or its name. By default it is the `torch.nn.Linear` that runs last.
    batch_size
        How many rows go through the network at once.

    Examples
    --------
    >>> import torch, gibbs.torch
    >>> network = torch.nn.Sequential(torch.nn.Linear(2, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    >>> gibbs.torch.last_layer_features(network, torch.zeros(7, 2)).shape
    (7, 5)
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"network must be a torch.nn.Module; got {type(network).__name__}")
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be a positive integer; got {batch_size!r}")
    tensors = inputs if isinstance(inputs, tuple) else (inputs,)
    if not tensors or not all(isinstance(tensor, Tensor) and tensor.ndim for tensor in tensors):
        raise TypeError("inputs must be a tensor with a row per sample, or a tuple of such tensors")
    if len({len(tensor) for tensor in tensors}) > 1:
        raise ValueError(
            f"inputs must have the same number of rows; got {[len(tensor) for tensor in tensors]}"
        )
    latest: list[Tensor] = []

    def keep(module: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        # A copy, since the layer or a later one may work in place.
        latest[:] = [(args or tuple(kwargs.values()))[0].clone()]

    candidates = _candidates(network, layer)
    modes = {module: module.training for module in network.modules()}
    device = next((parameter.device for parameter in network.parameters()), tensors[0].device)
    hooks = [module.register_forward_pre_hook(keep, with_kwargs=True) for module in candidates]
    parts = []
    try:
        network.eval()
        for batch in zip(*(tensor.split(int(batch_size)) for tensor in tensors), strict=True):
            with torch.no_grad():
                network(*(tensor.to(device) for tensor in batch))
            if not latest:
                raise ValueError("the network did not call its last layer; name the one to use with layer=")
            features = entry.widened(latest.pop())
            if features.ndim != 2 or len(features) != len(batch[0]):
                raise ValueError(
                    f"the layer must get one row of features for each of {len(batch[0])} samples; "
                    f"it got shape {tuple(features.shape)}"
                )
            parts.append(features.numpy(force=True))
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    return np.concatenate(parts)


@public_in("gibbs.torch")
def fit_last_layer(
    loss: gibbs.Loss,
    network: nn.Module,
    inputs: Tensor | tuple[Tensor, ...],
    y: entry.Input,
    *,
    layer: nn.Module | str | None = None,
    batch_size: int = 1024,
    **options: Any,
) -> gibbs.Fit:
    """`gibbs.fit` on a network's `last_layer_features`. The network is not changed.

    Its tests and intervals are valid only on rows that the network was **not trained on**. To predict, pass
    the `last_layer_features` of new inputs to the fit's ``given``.

    Units that are dead or repeat others leave some coefficients undetermined. Then the fit warns, and is the
    one of least norm; its predictions and their standard errors still hold.

    Parameters
    ----------
    **options
        Those of `gibbs.fit`, such as ``learn`` and ``ridge``.

    Examples
    --------
    >>> import torch, gibbs.torch
    >>> network = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1))
    >>> x = torch.randn(200, 4)
    >>> gibbs.torch.fit_last_layer(gibbs.Huber(), network, x, x[:, 0] + torch.randn(200)).coef.shape
    (3,)
    """
    from gibbs._stats.fitting import estimate_linear

    check_loss(loss)
    X = last_layer_features(network, inputs, layer=layer, batch_size=batch_size)
    options = {name: entry.detached(value) for name, value in options.items()}
    y = entry.detached(y)
    if np.shape(y)[1:] == (1,) and not family_of(loss).has_vectors:
        y = (y if isinstance(y, gibbs.Censored) else np.asarray(y))[
            :, 0
        ]  # a single output, as networks are trained on it
    return estimate_linear(loss, X, y, lenient=True, **{"learn": None} | options)


def _candidates(network: nn.Module, layer: nn.Module | str | None) -> list[nn.Module]:
    if layer is None:
        linear = [module for module in network.modules() if isinstance(module, nn.Linear)]
        if not linear:
            raise ValueError("the network has no torch.nn.Linear; name its last layer with layer=")
        return linear
    found = [module for name, module in network.named_modules() if module is layer or name == layer]
    if not found:
        raise ValueError(f"layer must be a module of the network, or the name of one; got {layer!r}")
    return found
