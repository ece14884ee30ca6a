"""Real parts for tests and benchmarks: a Temporal server, repositories, and workers that can be killed."""
