"""The log-likelihood and its derivatives.

A ``problem`` is a ``model`` with its ``rows``. The model's predictions come from a ``design`` or a ``curve``,
and it adds up each row's ``terms``, which are ``jets``, with any ``kinks`` rounded off.
"""
