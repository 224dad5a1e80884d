"""Groups of images that are copies of one picture. `search.py` has the steps."""
