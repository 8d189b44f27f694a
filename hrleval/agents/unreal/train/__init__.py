"""Trains UNREAL, with one batch of synchronous actors in place of the original's threads."""
