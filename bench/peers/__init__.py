"""What Lookalike is measured against."""
