"""Statistics built on distributions.

Each package may import those after it: ``inference`` (tests between two fits), ``comparing`` (held-out
comparisons), ``fitting`` and ``diagnostics``. The modules beside them are what they share.
"""
