"""Read capture files of any known format into exchanges."""
