"""Diff-NAF: choose new views, refine them by diffusion, and fit the field to them too."""
