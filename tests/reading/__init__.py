"""Reading captures: formats, dialects, times and counts."""
