# Walker2ds of unseen masses, damping and friction.
_target_: hrleval.envs.meta.WalkerParams
split: test  # or train
train_tasks: 45
test_tasks: 50
rounds: 1  # More than one is few-shot.
