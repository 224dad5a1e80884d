"""The decoded images, and the augmented views of each step."""
