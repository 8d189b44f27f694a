"""Draws what an agent sees and thinks. Window, MP4, PNGs and `video=` all show the same frames."""
