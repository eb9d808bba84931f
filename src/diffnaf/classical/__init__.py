"""Methods with nothing learned: FDK, SART and total variation."""
