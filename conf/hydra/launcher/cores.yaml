# As many jobs at once as this machine has cores. Needs the `joblib` extra.
defaults:
  - joblib

n_jobs: -1
