"""Provider profiles, and the cache models that they select."""
