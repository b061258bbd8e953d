"""The log-likelihood and its derivatives.

A ``problem`` is a ``model`` with its ``rows``. The model has one of the ``predictors`` for each parameter of
the loss, and adds up each row's ``terms``, which are ``taylor`` expansions, with any ``kinks`` rounded off.
"""
