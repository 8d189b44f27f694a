_target_: tests.toys.Constant
