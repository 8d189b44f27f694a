# @package _global_
# Trains hrleval/pretrained/meta_dt-PointRobot.safetensors.
defaults:
  - override /command: train
  - override /agent: meta_dt
  - override /env: point_robot

train_seed: 1
threads: 1
device: cpu
env:
  train_tasks: 500  # Among 45, the first reward is enough to tell a goal by rote.
agent:
  training:
    validation_episodes: 200
    data:
      episodes: 10
      noise: 0.3
      detour: 0.25
      hidden: [64, 64]
      sac:
        steps: 38400
        warmup: 5000
        discount: 0.9
        n_step: 1
        learning_rate: 0.003
    world:
      updates: 6000
    transformer:
      window: 20
      updates: 3000
      batch_size: 32
      prompt_steps: 5
