"""Environment batches, and the physics under them."""
