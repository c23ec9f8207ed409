"""The public catalogue of hosts, models and list prices, and the ways of spelling a model."""
