"""What the routes accept and answer."""
