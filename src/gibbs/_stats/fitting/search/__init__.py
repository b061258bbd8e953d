"""From a problem to its maximum.

``solve`` runs a ``local_search`` from each ``start``: by ``newton``, by ``continuation`` past kinks, or
exactly by a ``linear_program`` or the sort for a ``flat_top``. It may meet ``flat_ends`` or ``failures``.
"""
