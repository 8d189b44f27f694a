_target_: hrleval.envs.navigation.Maze
