"""`command=reproduce`: recorded runs, played again and judged."""
