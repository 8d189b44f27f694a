"""Views of finished runs: statistics, tables and reports."""
