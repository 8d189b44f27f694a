_target_: tests.gated.Lottery
