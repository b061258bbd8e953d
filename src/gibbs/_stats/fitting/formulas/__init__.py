"""Formulas and data frames, as a layer over the arrays that a fit takes.

``reading`` turns a caller's arguments into arrays and an ``origin``, which codes new rows in the same way.
``parsing``, ``factors``, ``matrices`` and ``table`` need formulaic or pandas, and load at first use.
"""
