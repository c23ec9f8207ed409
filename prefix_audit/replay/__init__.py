"""Choose the cache that each request reached, and serve the requests from it in time order."""
