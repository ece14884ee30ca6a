"""What each release wrote, which every later one must open. Never edit a release's folder."""
