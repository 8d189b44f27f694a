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
  training:
    reports: 10
    high_level:
      progress_reward: 0.02
      fall_penalty: 0
      nearness_reward: 1
      reward_scale: 3
      ppo: {steps: 800_000, learning_rate: 5e-4, final_learning_rate: 0.2, gae_lambda: 0.95}
