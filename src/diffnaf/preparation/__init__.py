"""From what a detector records to line integrals and their weights."""
