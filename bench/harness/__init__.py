"""Running, calling and scoring what is measured."""
