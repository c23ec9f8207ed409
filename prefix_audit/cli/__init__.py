"""Typer commands. They import the analysis only when they run, so that --help is instant."""
