# @package _global_
# Trains hrleval/pretrained/hsd3-WalkerGaps.safetensors, over the shipped skill.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
device: cpu
env:
  task: gaps
agent:
  skill: walker
  interval: 3
  training:
    reports: 10
    high_level:
      progress_reward: 0.7
      fall_penalty: 0
      reward_scale: 0.5
      ppo: {steps: 1_500_000, learning_rate: 4e-4, final_learning_rate: 0.2, discount: 0.995, gae_lambda: 0.92}
