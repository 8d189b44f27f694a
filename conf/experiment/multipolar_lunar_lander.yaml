# @package _global_
# MULTIPOLAR's study on ten instances of LunarLanderContinuous-v3.
defaults:
  - override /command: transfer

env:
  id: LunarLanderContinuous-v3
ranges:
  MAIN_ENGINE_POWER: [10, 40]
  SIDE_ENGINE_POWER: [0.5, 2]
  SCALE: [25, 50]
  INITIAL_RANDOM: [500, 1500]
  SIDE_ENGINE_HEIGHT: [10, 20]
  SIDE_ENGINE_AWAY: [8, 18]
source_budget: 1
