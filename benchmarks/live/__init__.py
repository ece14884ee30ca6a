"""Small repository tasks with hidden checks, for comparing agents on real models."""
