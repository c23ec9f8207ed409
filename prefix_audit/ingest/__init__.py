"""Read inputs on any executor, and join what was read into one list of requests."""
