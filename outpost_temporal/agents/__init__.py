"""What a worker offers: its agents, their prices, and the catalog in which requests look them up."""
