"""A capture without its text: a file of keyed fingerprints that can be analysed anywhere."""
