# @package _global_
# How much mass, friction and motor strength can change before the shipped HSD-3 agent breaks.
defaults:
  - override /command: stress
  - override /agent: hsd3
  - override /env: walker
  - override /perturbation: dynamics

stress:
  parameters: [mass, friction, motor]
