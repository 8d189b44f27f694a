"""Studies that run simulators on top of an evaluation: stress, reproduce and transfer."""
