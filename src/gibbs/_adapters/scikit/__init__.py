"""The estimators and the scorer of `gibbs.sklearn`."""
