"""From the bytes of an image file to its samples: formats, readers, depth and colour."""
