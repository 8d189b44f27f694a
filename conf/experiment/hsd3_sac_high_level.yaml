# @package _global_
# The original's high-level learner over the shipped skill, made small enough for one core.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: walker

train_seed: 1
threads: 1
agent:
  skill: walker
  training:
    reports: 4
    count_skill_steps: false
    high_level:
      learner: sac
      hidden: [128, 128]
      validation_episodes: 32
      sac:
        steps: 256_000
        bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
