# A HalfCheetah that must run forwards or backwards.
_target_: hrleval.envs.meta.CheetahDir
split: test  # or train
train_tasks: 2
test_tasks: 2
rounds: 1  # More than one is few-shot.
