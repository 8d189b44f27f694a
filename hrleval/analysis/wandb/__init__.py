"""Runs read back from W&B, and Reports built there."""
