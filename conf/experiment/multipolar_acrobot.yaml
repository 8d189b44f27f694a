# @package _global_
# MULTIPOLAR's study on ten instances of Acrobot-v1.
defaults:
  - override /command: transfer

env:
  id: Acrobot-v1
ranges:
  LINK_LENGTH_1: [0.3, 1.3]
  LINK_LENGTH_2: [0.3, 1.3]
  LINK_MASS_1: [0.5, 1.5]
  LINK_MASS_2: [0.5, 1.5]
  LINK_COM_POS_1: [0.05, 0.95]
  LINK_COM_POS_2: [0.05, 0.95]
  LINK_MOI: [0.25, 1.5]
