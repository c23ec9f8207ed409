"""Each command and its output."""
