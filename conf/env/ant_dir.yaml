# An Ant that must run in an unseen direction.
_target_: hrleval.envs.meta.AntDir
split: test  # or train
train_tasks: 45
test_tasks: 50
rounds: 1  # More than one is few-shot.
