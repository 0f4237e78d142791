"""What each release has stored, which every later one must open."""
