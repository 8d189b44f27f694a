"""What the command line does, from Python. `hrleval` itself exports the public names."""
