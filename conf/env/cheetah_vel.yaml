# A HalfCheetah that must hold an unseen speed.
_target_: hrleval.envs.meta.CheetahVel
split: test  # or train
train_tasks: 45
test_tasks: 50
rounds: 1  # More than one is few-shot.
