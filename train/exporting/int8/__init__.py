"""Post-training quantisation, for CPUs."""
