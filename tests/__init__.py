"""The test suite, and the commands that measure accuracy and speed."""
