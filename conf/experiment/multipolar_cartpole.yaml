# @package _global_
# MULTIPOLAR's study on ten instances of CartPole-v1.
defaults:
  - override /command: transfer

env:
  id: CartPole-v1
ranges:
  masscart: [0.2, 20]
  masspole: [0.1, 5]
  length: [0.1, 3]
  force_mag: [6, 13]
  gravity: [6, 14]
source_budget: 1
agent:
  training:
    normalise: false
    ppo: {steps: 100_000, num_envs: 8, horizon: 32, epochs: 20, minibatches: 1,
          discount: 0.98, gae_lambda: 0.8, learning_rate: 1e-3}
