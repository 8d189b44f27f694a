# @package _global_
# Trains hrleval/pretrained/multipolar-Acrobot-v1.safetensors, over sources of the Acrobot study.
defaults:
  - override /command: train
  - override /agent: multipolar
  - override /env: gym

train_seed: 1
threads: 1
env:
  id: Acrobot-v1
agent:
  sources:  # From experiment=multipolar_acrobot hydra.run.dir=outputs/acrobot
    - outputs/acrobot/source0/multipolar.safetensors
    - outputs/acrobot/source1/multipolar.safetensors
    - outputs/acrobot/source2/multipolar.safetensors
    - outputs/acrobot/source3/multipolar.safetensors
  training:
    reports: 5
