"""The profile as one HTML file that needs no network."""
