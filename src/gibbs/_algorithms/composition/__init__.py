"""Distributions that are made of another's log-probabilities and masses: combinators and censored outcomes.

A *rule* is a NumPy function of those. It is traced with the inner family's expressions written into it, and
what has no expression, such as an integral, is left as a call (``members``). ``energy`` runs the result.
"""
