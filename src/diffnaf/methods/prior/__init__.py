"""A part whose good twin is known: the twin in its place, and what differs from it."""
