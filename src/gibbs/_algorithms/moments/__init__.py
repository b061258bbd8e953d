"""Moments, modes and scores of a number's distribution, by integration."""
