"""From a problem to its maximum.

``solve`` takes each ``start`` and has it ``climb``: by ``newton``, by ``continuation`` past kinks, or exactly
by a ``linear_program`` or the ``tube``'s sort. It may end at one of the ``boundaries`` or ``failures``.
"""
