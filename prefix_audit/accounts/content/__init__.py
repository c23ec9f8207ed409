"""What filled each request's context, and what carrying it cost. docs/content.md gives the method."""
