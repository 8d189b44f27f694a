# @package _global_
# Both stages on the humanoid, for minutes: enough to see it learn, and far too little to walk.
defaults:
  - override /command: train
  - override /agent: hsd3
  - override /env: humanoid

train_seed: 1
threads: 1
agent:
  training:
    reports: 4
    skill:
      sac:
        steps: 128_000
        num_envs: 64
        warmup: 5_000
        updates: 2
        batch_size: 256
        replay_size: 128_000
        bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
    high_level:
      validation_episodes: 16
      ppo:
        steps: 5_120
        num_envs: 32
