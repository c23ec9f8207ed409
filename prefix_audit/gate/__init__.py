"""What `check` returns."""
