_target_: hrleval.envs.navigation.Vizdoom
task: point_goal  # or room_goal, my_way_home, health_gathering, basic
split: val  # or train, test
episodes_per_scene: 14
