_target_: hrleval.envs.bipedal.Bipedal
robot: walker
task: hurdles
