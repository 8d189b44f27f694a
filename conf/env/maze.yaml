_target_: hrleval.envs.navigation.Maze
random_start: false
