"""The callables of `gibbs.boosting`, for LightGBM and XGBoost."""
