"""From the ``options`` and ``inputs``, through a ``survey`` of the rows, to ``prepare`` a problem."""
