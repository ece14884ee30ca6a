"""The workflow that takes a brief to a pull request, and tends that until it is merged or closed."""
