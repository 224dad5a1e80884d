"""From options, files and recipes to settings, and the choices that they leave open."""
