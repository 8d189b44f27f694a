# Meta-DT: a decision transformer that infers its task.
_target_: hrleval.agents.meta_dt.MetaDt
checkpoint: null
target: training  # or a number, or privileged
context: true
prompt: largest  # or sampled, none; used where env.rounds is above 1
