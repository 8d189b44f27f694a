# @package _global_
# Trains the shipped skill, and hrleval/pretrained/hsd3-WalkerHurdles-long.safetensors over it by PPO.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
device: cpu
agent:
  training:
    reports: 18
    skill:
      sac:
        bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
