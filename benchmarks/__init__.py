"""Measurements on real parts. `make bench` runs them all, and `make bench ONLY=name` some."""
