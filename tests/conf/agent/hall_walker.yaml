_target_: tests.evaluation.hall.Walker
