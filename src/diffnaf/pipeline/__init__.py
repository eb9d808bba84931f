"""The whole path for a scan or a batch."""
