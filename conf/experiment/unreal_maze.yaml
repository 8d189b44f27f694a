# @package _global_
# Trains hrleval/pretrained/unreal-Maze.safetensors.
defaults:
  - override /command: train
  - override /agent: unreal
  - override /env: maze

train_seed: 1
threads: 1
device: cpu
# From the usual start, an agent learns to keep off the walls long before it has seen the goal, and
# then never leaves the first corridor. So it starts anywhere, and bumps hurt less.
env:
  random_start: true
  step_limit: 40
agent:
  training:
    steps: 140_000
    hidden: 128
    layer_norm: false
    reward_clip: [-0.04, 1]
    discount: 0.97
    entropy_weight: 0.008
    final_entropy_weight: 0.05
    num_envs: 16
    rollout: 5
    replay_size: 2000
    replay_runs: 1
    replay_steps: 5
    reward_samples: 1
    pixel_control_weight: 0.002
    learning_rate: 0.0015
    validation_episodes: 0
    bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
