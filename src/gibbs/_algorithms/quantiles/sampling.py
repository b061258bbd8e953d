"""Draws. All randomness is taken from the generator on the calling thread, so threads cannot change it."""

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from gibbs import _families as losses
from gibbs._base.batches import is_float32
from gibbs._native.table import SAMPLE

from .dispatch import CHUNK, evaluate

if TYPE_CHECKING:
    from gibbs._distribution.likelihood import Likelihood

# NumPy's Poisson sampler subtracts numbers of the size of rate * log(rate), so it is kept to smaller rates.
LARGEST_DIRECT_RATE = 1e9


def draw(distribution: "Likelihood", size: Any, rng: Any) -> Any:
    loss, size, generator = distribution.loss, _checked_size(size), _generator(rng)
    shape = size + distribution.batch_shape + distribution.event_shape
    arguments = loss._signature.arguments[1:]
    for argument, values in zip(arguments, distribution._args, strict=True):
        argument.check(values)
    event_axes = tuple(range(-distribution._event_ndim, 0))
    parameters = [
        np.expand_dims(values, event_axes) if argument.per_sample and np.ndim(values) else values
        for argument, values in zip(arguments, distribution._args, strict=True)
    ]
    if loss._outcome == "class":
        return _draw_classes(size, distribution._loop_shape, generator, *parameters)
    if isinstance(loss, losses.Mahalanobis):
        distribution.log_partition()  # Refuses a bad Cholesky factor.
        draws = _draw_normal_vectors(shape, generator, *parameters)
    elif loss._outcome == "vector":
        draws = _draw_spherical(loss, shape, generator, *parameters)
    elif loss._outcome == "count":
        draws = _draw_counts(distribution, shape, generator)
    else:
        return evaluate(loss, tuple(parameters), SAMPLE, generator.random(shape))
    return draws.astype(np.float32 if is_float32(parameters[0]) else np.float64, copy=False)[()]


def _checked_size(size: Any) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, size if np.iterable(size) else (size,)))
    except TypeError:
        raise TypeError(f"size must be a whole number or a tuple of them; got {size!r}") from None
    if any(length < 0 for length in lengths):
        raise ValueError(f"size must not be negative; got {size!r}")
    return lengths


def _generator(rng: Any) -> Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed, a numpy.random.Generator or None; got {rng!r}") from error


def _draw_normal_vectors(
    shape: tuple[int, ...], generator: Generator, f: Any, scale: Any, chol: Any
) -> np.ndarray:
    return f + scale * np.einsum("...ij,...j->...i", chol, generator.standard_normal(shape))


def _draw_spherical(
    loss: Any, shape: tuple[int, ...], generator: Generator, f: Any, scale: Any, *values: Any
) -> np.ndarray:
    """A radius from its own distribution, in a uniform direction."""
    shapes = dict(zip(loss._shape, values, strict=True))
    radial = loss._radial(shape[-1]).given(0.0, **shapes)
    radius = evaluate(radial.loss, radial._args, SAMPLE, generator.random(shape[:-1]))
    direction = generator.standard_normal(shape)
    direction *= np.expand_dims(scale * radius / np.sqrt(np.einsum("...i,...i", direction, direction)), -1)
    return f + direction


def _draw_counts(distribution: "Likelihood", shape: tuple[int, ...], generator: Generator) -> np.ndarray:
    f = np.asarray(distribution._args[0], np.float64)
    direct = f <= math.log(LARGEST_DIRECT_RATE)
    draws = np.array(generator.poisson(np.exp(np.where(direct, f, 0)), shape), np.float64)
    if not direct.all():
        rest = np.broadcast_to(~direct, shape)
        huge = np.broadcast_to(f, shape)[rest]
        draws[rest] = evaluate(distribution.loss, (huge, 1.0), SAMPLE, generator.random(len(huge)))
    return draws


def _draw_classes(
    size: tuple[int, ...], batch: tuple[int, ...], generator: Generator, logits: Any, temperature: Any
) -> Any:
    """Labels, by bisection in each row's running sum of probabilities."""
    rows, classes = math.prod(batch), logits.shape[-1]
    uniform = generator.random((math.prod(size), rows))
    labels = np.empty(uniform.shape, np.int64)
    undefined = np.empty(rows, bool)
    logits, temperature = (
        np.broadcast_to(logits, (1, *batch, classes)),
        np.broadcast_to(temperature, (1, *batch)),
    )
    step = max(4 * CHUNK // classes, 1)
    for start in range(0, rows, step):
        window = slice(start, min(start + step, rows))
        index = np.unravel_index(np.arange(window.start, window.stop), (1, *batch))
        sums = _running_weights(logits[index].astype(np.float64), temperature[index])
        undefined[window] = np.isnan(sums[:, -1])
        labels[:, window] = _count_below(sums, (1 - uniform[:, window]) * sums[:, -1])
    drawn = np.where(undefined, np.nan, labels) if undefined.any() else labels
    return drawn.reshape(size + batch)[()]


def _running_weights(logits: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        largest = logits.max(axis=1, keepdims=True)
        logits -= largest
        # A logit of +inf is certain, unless it has a rival. They are the only NaN that the shift makes.
        for row in np.flatnonzero(largest == np.inf):
            if np.count_nonzero(certain := np.isnan(logits[row])) == 1:
                logits[row, certain] = 0
        logits /= temperature[:, None]
        return np.cumsum(np.exp(logits, out=logits), axis=1, out=logits)


def _count_below(sums: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How many of row j's sums lie below ``levels[:, j]``. Levels are positive, so no masked class wins."""
    rows, remaining = sums.shape
    starts = np.arange(rows) * remaining
    found, flat = np.broadcast_to(starts, levels.shape).copy(), sums.ravel()
    while remaining > 1:
        half = remaining // 2
        found += half * (flat[found + (half - 1)] < levels)
        remaining -= half
    return found - starts
