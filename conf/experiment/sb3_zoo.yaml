# @package _global_
# RL Zoo's trained agents, each on its own environment. Point `checkpoints` at your copy.
defaults:
  - override /agent: sb3
  - override /env: gym

checkpoints: rl-trained-agents/{method}/*/*.zip
episodes: 1000
