"""Tests that compare two models: likelihood-ratio, score and Vuong's."""

from gibbs._stats.fitting.results.hypothesis import HypothesisTest

from .api import lr_test, score_test, vuong_test

__all__ = ["HypothesisTest", "lr_test", "score_test", "vuong_test"]
