"""The intermediate representation of a request, and what is known about its text."""
