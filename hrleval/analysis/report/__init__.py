"""A study's tables and figures, as a page and as files."""
