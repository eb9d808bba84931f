"""Correct a geometry from the views, and refuse one that cannot explain them."""
