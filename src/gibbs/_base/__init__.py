"""What every layer needs: errors, arrays and frames, storage and progress."""
