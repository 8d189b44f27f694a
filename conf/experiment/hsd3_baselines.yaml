# @package _global_
# Trains the shipped hsd3, sd, hsd_bandit and sac for Walker Hurdles, on equal terms.
# Each has one run of SAC on the same shaped reward, and 14.24M steps in all. For the three
# hierarchies, 4M of those are the shipped skill's pre-training.
# Where a method's own settings differ, they won its trials; docs/baselines.md lists those.
# Each run's latest.safetensors is hrleval/pretrained/METHOD-WalkerHurdles.safetensors.
defaults:
  - override /command: train
  - override /env: walker

train_seed: 1
threads: 1
by_agent:
  hsd3: &hierarchy
    skill: walker
    training: &training
      reports: 10
      high_level: &high_level
        learner: sac
        hidden: [128, 128]
        progress_reward: 0.2
        fall_penalty: 0  # With a penalty, flat SAC learns only to stand still.
        sac: &sac
          steps: 10_240_000
          num_envs: 256
          updates: 1
          batch_size: 256
          replay_size: 1_000_000
          discount: 0.996
          polyak: 0.04
          learning_rate: 1e-3
          final_learning_rate: 0.1
          initial_temperature: 0.02
          bfloat16: true  # Set it to false on a processor without bfloat16 instructions.
  sd:
    <<: *hierarchy
    training:
      <<: *training
      high_level:
        <<: *high_level
        sac: {<<: *sac, learning_rate: 2e-4, critic_learning_rate: 1e-3, temperature_learning_rate: 1e-3}
  hsd_bandit:
    <<: *hierarchy
    training:
      <<: *training
      high_level:
        <<: *high_level
        sac: {<<: *sac, discount: 0.99}
  sac:
    training:
      reports: 10
      hidden: [128, 128]
      progress_reward: 0.2
      fall_penalty: 0
      sac: {<<: *sac, steps: 14_240_000}
evaluation:
  points: 1  # The last checkpoint, so that every method has had the same steps.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent: hsd3,sd,hsd_bandit,sac
