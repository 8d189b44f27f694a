# A task with its frozen skill: the agent is a high level, from any library.
_target_: hrleval.agents.hsd3.over_skill.OverSkill
world:
  _target_: hrleval.envs.bipedal.Bipedal
  robot: walker
  task: hurdles
agent:
  _target_: hrleval.agents.hsd3.Hsd3
  skill: walker
