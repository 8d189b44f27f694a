"""Trains flat SAC."""
