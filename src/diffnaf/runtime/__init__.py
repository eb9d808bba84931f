"""How a job runs: settings, progress, devices, memory and ranks."""
