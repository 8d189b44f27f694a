_target_: hrleval.envs.external.ogbench.OGBench
id: null  # An environment or a dataset of OGBench, such as antmaze-large-navigate-v0.
tasks: [1, 2, 3, 4, 5]
episodes_per_task: 50
