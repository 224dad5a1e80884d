"""Images and embeddings to measure on."""
