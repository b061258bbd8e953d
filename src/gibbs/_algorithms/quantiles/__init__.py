"""Probabilities and quantiles of a number.

``dispatch`` chooses among a family's closed forms (``stated``), the table of a density (``tables``),
polynomials over a parameter that differs by sample (``patches``) and a quadrature or sum per sample
(``integrals``, ``sums``).
"""
