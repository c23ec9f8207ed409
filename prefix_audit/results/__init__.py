"""What `profile` and `simulate` return."""
