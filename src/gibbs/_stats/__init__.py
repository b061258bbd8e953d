"""Statistics built on distributions."""
