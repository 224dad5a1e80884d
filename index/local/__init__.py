"""A collection on this machine: an SQLite database, and an index that is built from it."""
