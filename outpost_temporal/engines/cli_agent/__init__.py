"""The activities of a CLI agent."""
