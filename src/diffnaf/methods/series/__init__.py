"""A moving object: each frame gains from the views of those around it."""
