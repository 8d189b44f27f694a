# The Bipedal Skills Walker, on seven tasks.
_target_: hrleval.envs.bipedal.Bipedal
robot: walker
task: hurdles  # or limbo, hurdles_limbo, gaps, stairs, goal_wall, pole_balance, flat, goals
