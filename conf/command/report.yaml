# @package _global_
_target_: hrleval.commands.report.Report
runs: ???
output: null
report:
  baseline: null
  group_by: []
  filter: {}
  checkpoint: last
  references: null
  scores: null
  wandb: false
