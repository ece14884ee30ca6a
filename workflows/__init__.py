"""Workflows that `worker.py` serves. They use only the public API, so copy them to begin your own."""
