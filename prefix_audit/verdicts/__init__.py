"""What changed between two requests, and the one reason for a miss."""
