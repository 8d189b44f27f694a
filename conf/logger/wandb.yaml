_target_: hrleval.loggers.wandb.Wandb
mode: offline
entity: null
project: hrleval
tags: []
checkpoints: true
