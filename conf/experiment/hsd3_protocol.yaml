# @package _global_
# The original's evaluation: courses 0 to 49, one episode each, deterministic actions.
defaults:
  - override /agent: hsd3
  - override /env: walker

agent:
  deterministic: true
episode_seeds: [
  0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
  25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49,
]
