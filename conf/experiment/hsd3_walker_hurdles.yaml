# @package _global_
# Trains hrleval/pretrained/hsd3-WalkerHurdles.safetensors.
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
