"""The LARS optimiser, and the schedules."""
