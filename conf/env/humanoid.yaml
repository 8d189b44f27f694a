# The Bipedal Skills humanoid, on the same tasks.
_target_: hrleval.envs.bipedal.Bipedal
robot: humanoid_pc  # or humanoid, whose actions are torques
task: hurdles  # or limbo, hurdles_limbo, gaps, stairs, goal_wall, pole_balance, flat, goals
