# @package _global_
# Trains HSD-3 and its three baselines on Walker Hurdles, five times each, and compares them.
# Each run has 2,048,000 steps of the task's own sparse reward, with no shaping. The three
# hierarchies share the shipped skill, whose 4M steps of pre-training are not counted.
# Add env.task=goal_wall for another task, with the same settings.
defaults:
  - override /command: train
  - override /env: walker

threads: 1
by_agent:
  hsd3: &hierarchy
    skill: walker
    training:
      reports: 4
      count_skill_steps: false
      high_level:
        progress_reward: 0
        fall_penalty: 0
        validation_episodes: 16
        ppo:
          steps: 409_600  # Decisions, of five steps each.
          learning_rate: 8e-4
          horizon: 16
          discount: 0.97
  sd: *hierarchy
  hsd_bandit: *hierarchy
  sac:
    training:
      reports: 4
      validation_episodes: 16
      sac:
        steps: 2_048_000
        num_envs: 128
        updates: 2
        replay_size: 256_000
        bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train_seed: 1,2,3,4,5
      agent: hsd3,sd,hsd_bandit,sac
