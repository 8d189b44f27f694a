_target_: tests.evaluation.hall.Hall
