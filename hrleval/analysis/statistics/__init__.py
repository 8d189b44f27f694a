"""Estimates, paired comparisons and curves, each with an interval that names its method."""
