"""One file for each loss, the losses that users write, and the relations between families."""
