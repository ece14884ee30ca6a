"""Working with a sandbox that shares no folder with the worker, through its `execute` method alone."""
