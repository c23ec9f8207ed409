"""What `diff` returns."""
