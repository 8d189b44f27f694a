# @package _global_
_target_: hrleval.commands.reproduce.Reproduce
runs: ???
margin: 0.05
episode: null
video: false
trust: false
