"""Atomic writes, the console, the home folder, threads and timing."""
