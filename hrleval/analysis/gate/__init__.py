"""The gate: passes or fails contenders against a baseline and floors, for use in CI."""
