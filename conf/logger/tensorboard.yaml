_target_: hrleval.loggers.tensorboard.TensorBoard
