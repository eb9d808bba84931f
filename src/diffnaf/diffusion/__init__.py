"""Residual diffusion: the process, its network and its weights. Nothing here knows of CT."""
