"""Temporal workflow code. It must be deterministic, so it applies the rules of `domain` and leaves all I/O to
activities.

Start with `dispatch.py`.
"""
