"""A loss given predictions: it uses the formula that a family states, and else the algorithm."""
