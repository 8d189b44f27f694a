# @package _global_
# What HSD-3 loses without the subsets that steer each group of features.
defaults:
  - override /agent: hsd3
  - override /env: walker
  - override /perturbation: option_forbid

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      perturbation.options: "*0*,*1*,*2*,*3+4*,*5+6*"
      perturbation.p: 0,1
