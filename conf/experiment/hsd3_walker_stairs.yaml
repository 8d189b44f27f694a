# @package _global_
# Trains hrleval/pretrained/hsd3-WalkerStairs.safetensors, over the shipped skill.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
device: cpu
env:
  task: stairs
agent:
  skill: walker
  training:
    reports: 6
    high_level:
      fall_penalty: 1
      validation_episodes: 32
      ppo: {steps: 500_000, learning_rate: 6e-4}
