"""Studies that run simulators on top of an evaluation: stress, reproduce and transfer."""

MAX_JOBS = 100_000
"""The most jobs that a sweep may have."""
