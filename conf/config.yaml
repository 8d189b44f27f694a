# A command brings the groups and keys that it takes. Each `_target_` names the settings class in
# which they are explained; a field of that class can be set even if no YAML file lists it.
defaults:
  - _self_
  - command: evaluate
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${hydra.run.dir}
    subdir: .  # Each job names its own folder, by what it does.
  output_subdir: null  # The manifest is the only record.
