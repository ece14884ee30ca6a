"""Where agents work: sandboxes, the processes in them, and the git workspace."""
