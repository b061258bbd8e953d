"""What holds between two families: divergences and nesting."""
