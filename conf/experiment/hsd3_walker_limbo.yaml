# @package _global_
# Trains hrleval/pretrained/hsd3-WalkerLimbo.safetensors, over the shipped skill.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
device: cpu
env:
  task: limbo
agent:
  skill: walker
  training:
    reports: 10
    high_level:
      progress_reward: 0.4
      fall_penalty: 1.5
      reward_scale: 0.6
      validation_episodes: 24
      ppo: {steps: 900_000, learning_rate: 6e-4, final_learning_rate: 0.2, discount: 0.98}
