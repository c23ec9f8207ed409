"""Prices, the bill and replayed savings."""
