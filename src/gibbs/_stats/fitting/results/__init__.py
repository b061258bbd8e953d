"""A ``fit`` is a ``record`` of the estimates and the ``evidence`` for their errors; the rest serve it."""
