_target_: hrleval.loggers.NoLogger
