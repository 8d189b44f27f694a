# @package _global_
_target_: hrleval.commands.diagnose.Diagnose
runs: ???
episodes: 50
fail_below: null
horizon: null
effort: 1.0
clips: 2
trust: false
