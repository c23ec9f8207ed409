"""Traffic behind a gateway: its routes, its owners and its two sides."""
