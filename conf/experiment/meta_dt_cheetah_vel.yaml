# @package _global_
# Trains hrleval/pretrained/meta_dt-CheetahVel.safetensors. With agent.training.context=false, it
# trains meta_dt-CheetahVel-no-context.safetensors.
defaults:
  - override /command: train
  - override /agent: meta_dt
  - override /env: cheetah_vel

train_seed: 1
threads: 1
device: cpu
env:
  test_tasks: 5  # Those that get a privileged target.
