"""The training loop, its time budget, its diagnostics and its files."""
