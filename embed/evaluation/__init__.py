"""Scoring embeddings on labelled folders."""
