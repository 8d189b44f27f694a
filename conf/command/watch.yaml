# @package _global_
defaults:
  - /agent: hsd3
  - /env: walker
  - /perturbation: none
  - _self_

_target_: hrleval.commands.watch.Watch
watch:
  mp4: null  # With no file or folder, a window opens.
  frames: null
  picture: null
  episode: 0
  panels: []
  colours: null
episodes: null  # In a window, as many as an evaluation plays; into files, one.
seed: 0
max_steps: null
device: auto
also: {}
