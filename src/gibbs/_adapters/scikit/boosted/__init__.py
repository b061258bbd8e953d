"""`BoostedRegressor`: ``estimator`` reads ``features`` and deals ``folds``; ``growth`` grows ``trees``."""
