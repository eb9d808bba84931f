"""Phantoms, and scans of known volumes."""
