# @package _global_
# Trains hrleval/pretrained/hsd3-WalkerGoalWall.safetensors, over the shipped skill.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
device: cpu
env:
  task: goal_wall
agent:
  skill: walker
  interval: 2  # An agent with the usual 5 scored half as much; see docs/diagnosing.md.
  training:
    reports: 6
    high_level:
      progress_reward: 0.02
      fall_penalty: 0
      nearness_reward: 1
      reward_scale: 3
      validation_episodes: 128
      ppo: {steps: 1_500_000, learning_rate: 5e-4, final_learning_rate: 0.2, gae_lambda: 0.95}
