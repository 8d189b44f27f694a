"""`command=stress`: the search for breaking points, and its results."""
