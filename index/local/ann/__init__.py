"""Nearest neighbours: exact, or approximate through a compressed FAISS index."""
