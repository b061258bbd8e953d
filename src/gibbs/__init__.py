"""The distribution that a loss induces."""
