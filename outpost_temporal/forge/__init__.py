"""GitHub and Gitea: pull requests, comments, checks and labelled issues."""
