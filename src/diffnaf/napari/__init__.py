"""The napari plug-in: like the command, a layer over the public API."""
