"""Losses, supports and the distributions that they induce."""
