"""Seeded random work by a scripted agent, and a judge of how it landed that shares no code with the save.

`agent.py` does the work in the sandbox, `witness.py` notes what it left, and `judge.py` holds the result against that.
Run it with `make oracle`.
"""
