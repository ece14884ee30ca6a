"""A host is a state folder and the workers that share it. This package keeps its dispatches, and knows no
Temporal.
"""
