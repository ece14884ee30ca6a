"""Many dispatches under seeded chaos, checked from outside the product. Run it with `make soak`."""
