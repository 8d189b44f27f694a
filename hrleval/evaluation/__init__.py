"""Episodes, the loop that plays them, and the run folder that keeps their rows."""
