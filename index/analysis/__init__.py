"""Passes over a whole local collection: duplicates and outliers."""
