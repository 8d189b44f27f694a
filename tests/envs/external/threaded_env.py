"""A simulator whose import starts a thread that its episodes need."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium

from tests.envs.external.sharing_envs import Curriculum

SERVER = ThreadPoolExecutor(1)
SERVER.submit(float).result()


class Threaded(Curriculum):
    def noise(self):
        return SERVER.submit(float).result(timeout=10)


gymnasium.register("Threaded-v0", f"{__name__}:Threaded")
