"""What each readable report says. The terminal, Markdown and HTML all draw the same documents."""
