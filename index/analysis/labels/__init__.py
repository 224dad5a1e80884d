"""What a few labels say about the other images, and which images to label next."""
