_target_: tests.options.Walker
