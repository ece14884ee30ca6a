"""What a worker does for the dispatches on its machine. Nothing here knows Temporal."""
