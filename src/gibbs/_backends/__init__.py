"""Ways to run an expression."""
