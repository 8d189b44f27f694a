_target_: tests.options.Line
