"""The inverse problem: its views and grid, the data term, noise, truncation and total variation."""
