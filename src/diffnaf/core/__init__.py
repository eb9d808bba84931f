"""Plain data: geometry, grid, scan and volume. Nothing here imports torch."""
