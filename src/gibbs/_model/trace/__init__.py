"""Turns a NumPy function into a kernel with exact derivatives.

``tracing`` records an ``Expression``. ``compiler`` differentiates it and emits programs for the
evaluator, with ``watches`` for the samples that need a slower one, and ``switches`` finds its kinks.
``Formula`` holds these together.
"""

from gibbs._model.trace.expression import Expression
from gibbs._model.trace.formula import Formula, Switch
from gibbs._model.trace.symbol import UntraceableError
from gibbs._model.trace.tracing import trace

__all__ = ["Expression", "Formula", "Switch", "UntraceableError", "trace"]
