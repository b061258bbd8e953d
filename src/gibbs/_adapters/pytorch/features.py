"""Records what a network feeds to its last layer."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gibbs._adapters.pytorch.entry import widened


def record(network: nn.Module, inputs: Any, layer: nn.Module | str | None, batch_size: int) -> Any:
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

    def keep(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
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
            features = widened(latest.pop())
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
