_target_: tests.envs.external.flaky.Flaky
