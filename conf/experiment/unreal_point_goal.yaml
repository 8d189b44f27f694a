# @package _global_
# Trains hrleval/pretrained/unreal-VizdoomPointGoal.safetensors.
defaults:
  - override /command: train
  - override /agent: unreal
  - override /env: vizdoom

train_seed: 1
threads: 1
device: cpu
env:
  task: point_goal
agent:
  training:
    steps: 80_000
    hidden: 128
    segmentation: encoder
    segmentation_frames: 2
    reward_scale: 10
    discount: 0.9
    entropy_weight: 0.01
    final_entropy_weight: 0.3
    num_envs: 16
    rollout: 5
    replay_size: 4000
    replay_runs: 1
    replay_steps: 5
    reward_prediction: false  # Every step is rewarded.
    pixel_control_weight: 0.0005
    learning_rate: 0.0015
    reports: 8
    validation_episodes: 0
    bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
