"""Self-contained pages: the evidence on a volume, and what the demo and a study show."""
