_target_: hrleval.envs.meta.PointRobot
split: test  # or train
train_tasks: 45
test_tasks: 100
rounds: 1  # More than one is few-shot.
