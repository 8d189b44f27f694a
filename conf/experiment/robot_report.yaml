# @package _global_
# A legged robot's tracking, its breaking points and its worst episode, in one report.
defaults:
  - /perturbation@also.friction: dynamics
  - /perturbation@also.payload: payload
  - /perturbation@also.latency: latency
  - override /command: robot_report
  - override /agent: external
  - override /env: robot
  - override /perturbation: push

env:
  seconds: 10
perturbation:
  direction: xy
also:
  friction:
    scale: {friction: 1}
stress:
  limits: {force: 5000, friction: 0.02, kg: 200, ms: 500}
