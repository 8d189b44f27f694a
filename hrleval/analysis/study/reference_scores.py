"""The published reference scores behind `report.references=d4rl` and `report.references=atari`."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from hrleval.analysis.study.published import Reference
from hrleval.errors import UserError
from hrleval.io.spreadsheets import simplified


class Benchmark(NamedTuple):
    """A published table of the returns that normalise to 0 and to 1."""

    scores: Mapping[str, tuple[float, float]]
    """The low and the high return of each task."""
    ids: str
    """A pattern for the ids of its environments, whose group `task` is a key of `scores`."""
    covers: str
    """Those environments, in words."""
    source: str


# REF_MIN_SCORE and REF_MAX_SCORE of d4rl/infos.py. D4RL's mazes, hands and kitchen are left out,
# because their successors in Gymnasium-Robotics are other tasks, with other returns.
_D4RL = {
    "Ant": (-325.6, 3879.7),
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}

# The random and the human score of each of the 57 games, from dqn_zoo/atari_data.py.
_ATARI = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017.0),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "Defender": (2874.5, 18688.9),
    "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0.0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0.0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0),
    "Phoenix": (761.4, 7242.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "Riverraid": (1338.5, 17118.0),
    "RoadRunner": (11.5, 7845.0),
    "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7),
    "Skiing": (-17098.1, -4336.9),
    "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148.0, 1668.7),
    "StarGunner": (664.0, 10250.0),
    "Surround": (-10.0, 6.5),
    "Tennis": (-23.8, -8.3),
    "TimePilot": (3568.0, 5229.2),
    "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0.0, 1187.5),
    "VideoPinball": (16256.9, 17667.9),
    "WizardOfWor": (563.5, 4756.5),
    "YarsRevenge": (3092.9, 54576.9),
    "Zaxxon": (32.5, 9173.3),
}

BENCHMARKS = {
    "d4rl": Benchmark(
        _D4RL,
        ids=r"(?P<task>\w+)-v\d+",
        covers="Ant, HalfCheetah, Hopper and Walker2d",
        source="the random and expert returns of D4RL (Fu et al., 2020, arXiv:2004.07219), as "
        "d4rl/infos.py in github.com/Farama-Foundation/D4RL lists them. D4RL reports 100 times "
        "these normalised scores, and measured its references on older versions of the tasks",
    ),
    "atari": Benchmark(
        _ATARI,
        ids=r"(ALE/)?(?P<task>\w+?)(-ram)?(NoFrameskip|Deterministic)?-v\d+",
        covers="the 57 Atari games",
        source="the random and human scores of Atari-57, as dqn_zoo/atari_data.py in "
        "github.com/google-deepmind/dqn_zoo lists them. They were measured with up to 30 no-op "
        "actions at the start, and at most 108,000 frames",
    ),
}


def benchmark_references(name: str, envs: Collection[str], metric: str) -> dict[str, Reference]:
    """Return the reference scores of a benchmark, for those of `envs` that it has."""
    benchmark = BENCHMARKS[name]
    if metric != "return":
        raise UserError(f"report.references={name} holds returns, so it cannot normalise {metric}")
    scores = {simplified(task): Reference(*ends) for task, ends in benchmark.scores.items()}
    references = {}
    for env in envs:
        match = re.fullmatch(benchmark.ids, env)
        if match and (task := simplified(match["task"])) in scores:
            references[env] = scores[task]
    if not references:
        raise UserError(
            f"report.references={name} covers {benchmark.covers}, but the runs are on "
            f"{', '.join(sorted(envs))}; give a CSV with the columns env, low and high"
        )
    return references
