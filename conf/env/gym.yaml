_target_: hrleval.envs.external.Gym
id: null  # Any Gymnasium id, or module:Id; by default the checkpoint's own.
kwargs: {}
success_key: null
success_when: last
workers: auto
native: true
