"""A plain DataFrame of scores from elsewhere, as a study or as runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.published import ENV_HEADINGS, METHOD_HEADINGS, SCORE_HEADINGS
from hrleval.analysis.study.selection import with_outside_data
from hrleval.analysis.study.settings import ReportSettings
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import Manifest, fingerprint
from hrleval.evaluation.summary import summarise
from hrleval.io.spreadsheets import simplified

_UNNAMED_ENV = "the task"
_KEYS = ("method", "env", "train_seed", "episode")


def has_episodes(frame: pd.DataFrame) -> bool:
    """Whether the rows are episodes. Otherwise each is a training run."""
    return _column(_unindexed(frame), ["episode"]) is not None


def study_of_scores(frame: pd.DataFrame, settings: ReportSettings) -> Study:
    """Arrange a score for each training run as methods under environments."""
    for key in ("filter", "group_by"):
        if getattr(settings, key):
            raise UserError(f"{key} is for runs; choose and label the rows of the DataFrame itself")
    scores, metric = _tidied(frame, settings.metric)
    groups = []
    for (env, method), own in scores.groupby(["env", "method"], sort=False):
        runs = {number: pd.Series([score]) for number, score in enumerate(own["score"])}
        groups.append(Group(str(method), str(env), {"env": env, "method": method}, runs))
    groups.sort(key=lambda group: group.condition)
    return with_outside_data(Study(settings, metric, ["method"], ["env"], groups))


def runs_of_episodes(frame: pd.DataFrame, metric: str | None) -> list[Result]:
    """Make a run of each training run's episodes. Those with the same `episode` are paired."""
    scores, metric = _tidied(frame, metric)
    is_flag = pd.api.types.is_bool_dtype(frame[_score_column(frame, metric)])
    scores["seed"] = pd.factorize(scores["episode"])[0]
    if scores["train_seed"].str.fullmatch(r"\d{1,18}").all():
        scores["train_seed"] = scores["train_seed"].astype(int).astype(object)
    results = []
    for (env, method, run), own in scores.groupby(["env", "method", "train_seed"], sort=False):
        rows = pd.DataFrame({"episode": range(len(own)), "seed": own["seed"].to_numpy()})
        rows = rows.assign(**{"return": own["score"].to_numpy()}, length=0, outcome="terminated")
        rows[metric] = rows["return"].astype(bool if is_flag else float)
        train_seed = None if run == "" else run
        config = {"method": method, "train_seed": train_seed, "env": {}, "metric": metric}
        identity = fingerprint(config | {"env": env})
        manifest = Manifest(
            command="evaluate",
            status="complete",
            config=config,
            fingerprint=identity,
            # Each is an agent of its own, even if it scores just as another does.
            files={"scores": {"path": "DataFrame", "sha256": identity}},
            names={"agent": str(method), "env": str(env)},
            planned=len(rows),
            versions={},
            commit=None,
        )
        results.append(Result(rows, summarise(rows, len(rows)), manifest))
    return results


def _unindexed(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with the named levels of its index as columns, as `groupby` leaves them."""
    return frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame


def _column(frame: pd.DataFrame, names: Sequence[str]) -> Any:
    """Return the heading that is the first of these names, whatever its case and punctuation."""
    headings = {simplified(str(heading)): heading for heading in frame.columns}
    return next((headings[key] for name in names if (key := simplified(name)) in headings), None)


def _score_column(frame: pd.DataFrame, metric: str | None) -> Any:
    names = [metric, f"{metric}_mean", f"{metric}_rate"] if metric else [*SCORE_HEADINGS, "return"]
    return _column(frame, names)


def _has_seeds_of_runs(frame: pd.DataFrame, keys: Sequence[Any], episode: Any) -> bool:
    """Whether a column `seed` is that of training runs, and not that of episodes.

    It must be needed beside the other `keys` to tell rows apart, and span several episodes.
    """
    if (seed := _column(frame, ["seed"])) is None or not frame.duplicated(keys).any():
        return False
    if episode is None:
        return True
    run = [*(key for key in keys if key != episode), seed]
    return bool(frame.drop_duplicates([*run, episode]).duplicated(run).any())


def _tidied(frame: pd.DataFrame, metric: str | None) -> tuple[pd.DataFrame, str]:
    """Return the scores under the columns `_KEYS` and `score`, and the name of their metric."""
    frame = _unindexed(frame)
    if not frame.columns.is_unique:
        raise UserError("the DataFrame has two columns of one name; rename one")
    method, score = _column(frame, METHOD_HEADINGS), _score_column(frame, metric)
    if method is None or score is None or frame.empty:
        raise UserError(
            f"the DataFrame needs a row for each score, with the columns method and "
            f"{metric or 'score'}; it has {len(frame)} rows of {', '.join(map(str, frame))}. "
            "metric=NAME names another column of scores, and DataFrame.melt unfolds a wide table"
        )
    found = {
        "method": method,
        "env": _column(frame, ENV_HEADINGS),
        "train_seed": _column(frame, ["train_seed", "run"]),
        "episode": _column(frame, ["episode"]),
    }
    others = [heading for heading in found.values() if heading is not None]
    if found["train_seed"] is None and _has_seeds_of_runs(frame, others, found["episode"]):
        found["train_seed"] = _column(frame, ["seed"])

    tidy = pd.DataFrame({"env": _UNNAMED_ENV, "train_seed": "", "episode": ""}, range(len(frame)))
    for key, heading in found.items():
        if heading is not None:
            if frame[heading].isna().any():
                raise UserError(f"the DataFrame has rows without a {heading}; fill or drop them")
            tidy[key] = frame[heading].astype(str).to_numpy()
    tidy["score"] = pd.to_numeric(frame[score], errors="coerce").to_numpy(float, na_value=np.nan)
    if len(bad := frame[score][~np.isfinite(tidy["score"].to_numpy())]):
        raise UserError(
            f"the DataFrame's {score} is '{bad.iloc[0]}' in row {bad.index[0]}, which is no "
            "number; fill or drop such rows"
        )
    if len(repeated := tidy[tidy.duplicated(list(_KEYS))]):
        raise UserError(
            f"the DataFrame has several scores for {repeated['method'].iloc[0]} on "
            f"{repeated['env'].iloc[0]} that nothing tells apart; say in a column train_seed or "
            "episode what each is, and keep one checkpoint and one condition of each"
        )
    return tidy, metric or str(score).removesuffix("_mean")
