_target_: tests.toys.Countdown
