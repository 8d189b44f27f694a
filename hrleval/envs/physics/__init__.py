"""Physics back ends."""
