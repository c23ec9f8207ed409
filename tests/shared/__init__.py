"""Tests against real captures with ground truth, which are not part of the project."""
