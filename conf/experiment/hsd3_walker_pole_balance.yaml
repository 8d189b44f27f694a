# @package _global_
# Trains hrleval/pretrained/hsd3-WalkerPoleBalance.safetensors, over the shipped skill.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
device: cpu
env:
  task: pole_balance
agent:
  skill: walker
  training:
    reports: 12
    high_level:
      hidden: [128, 128]
      initial_log_std: -1.7
      progress_reward: 0
      fall_penalty: 0
      nearness_reward: 5
      reward_scale: 0.015
      validation_episodes: 32
      ppo: {steps: 4_500_000, num_envs: 192, horizon: 64, minibatches: 8, discount: 0.97,
            learning_rate: 4e-4, final_learning_rate: 0.1}
