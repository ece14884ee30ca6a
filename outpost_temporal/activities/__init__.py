"""The edge between Temporal and a host: heartbeats, retries and errors."""
