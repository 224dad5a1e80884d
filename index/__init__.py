"""A collection of images: storing, searching and clustering it."""
