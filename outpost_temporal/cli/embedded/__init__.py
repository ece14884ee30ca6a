"""The Temporal server and worker that all commands share when no address is set: one pair a state folder."""
