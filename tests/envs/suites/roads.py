"""The countdown with suites. Under `max_steps=3`, an episode succeeds if seed % 7 < 3."""

from hrleval.envs.suites import Suite, SuiteSettings, named
from hrleval.settings import settings
from tests.toys import Countdown

WEATHERS = ("clear", "rain", "fog", "snow")
LINE = "agent=constant env=countdown env._target_=tests.envs.suites.roads.Roads max_steps=3"


@settings
class Roads(SuiteSettings, Countdown):
    def catalogue(self):
        routes = [{"start": i, "end": i + 1} for i in range(6)]
        return [
            Suite("Busy-v10", {"cars": 9}, routes, WEATHERS),
            Suite("Busy-v2", {}, routes[:3], WEATHERS[:2]),
            Suite("Twice", {}, routes[:1] * 2, WEATHERS[:1]),
        ]

    def aliases(self):
        return {"all": ["Busy-v10", "Busy-v2", "Twice", "Twice"]}

    def checked(self, options):
        return {"cars": 0, **options, "weather": named("weather", options["weather"], WEATHERS)}
