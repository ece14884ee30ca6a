"""Git: the repository that a dispatch starts from, its private clone, and how commits get back."""
