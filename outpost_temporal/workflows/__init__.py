"""Deterministic code. It sequences the rules of `domain`, and does everything else through activities."""
