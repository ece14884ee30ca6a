"""The gateway: a process that holds the model's key, meters what CLIs spend, and is a sandbox's only way out.

It outlives the worker, so these limits hold while no worker is alive. `link` is the worker's side of it.
"""
