"""What a request costs, in dollars."""
