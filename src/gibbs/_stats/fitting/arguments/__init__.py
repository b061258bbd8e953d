"""From the caller's ``inputs``, through a ``survey`` of their values, to ``prepare`` a problem."""
