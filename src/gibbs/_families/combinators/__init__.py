"""Losses that are made of a loss."""
