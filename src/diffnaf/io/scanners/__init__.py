"""One reader for each maker's settings file."""
