"""Linear fits with too many coefficients for a Hessian: wide or sparse X, many classes, many outputs."""
