"""Count tokens offline."""
