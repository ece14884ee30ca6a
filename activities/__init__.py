"""Activities that `worker.py` serves."""
