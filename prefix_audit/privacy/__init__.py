"""What may be shown of a capture, and in which form."""
