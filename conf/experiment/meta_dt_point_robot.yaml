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
  train_tasks: 500
agent:
  training:
    validation_episodes: 100
    data:
      episodes: 10
      noise: 0.2
      detour: 0.6
      probe: 3
      hidden: [64, 64]
      sac:
        steps: 38400
        warmup: 5000
        discount: 0.9
        n_step: 1
        learning_rate: 0.003
    world:
      embedding: 16
      hidden: 32
      updates: 4000
      learning_rate: 0.005
    transformer:
      window: 20
      width: 32
      updates: 2500
      batch_size: 24
      learning_rate: 0.003
      prompt_steps: 5
