"""A pod for each dispatch."""
