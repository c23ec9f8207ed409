"""Find which request continues which."""
