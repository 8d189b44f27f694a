"""`report.html`: one file that holds its figures, videos and downloads, and fetches nothing."""

import base64
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from hrleval.analysis.command_lines import command_line
from hrleval.analysis.report.panels.diagnosis import rescue_clips
from hrleval.analysis.statistics.comparisons import Verdicts
from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Entry, Group, Study
from hrleval.analysis.study.runs import folders_of
from hrleval.analysis.tables import Table, cell_parts, counted, number_text
from hrleval.evaluation.folder import Result

MAX_VIDEOS = 12
VIDEO_BYTES = 12_000_000

_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "mp4": "video/mp4", "csv": "text/csv"}


@dataclass(frozen=True)
class Video:
    """A recorded episode."""

    path: Path
    score: float
    title: str
    caption: str


def worst_videos(study: Study, shown: Sequence[Video] = ()) -> tuple[list[Video], int]:
    """Each group's worst recording, then its next; and how many there are.

    They stay within what the videos that are `shown` already leave of the page's budget.
    """
    ranked = [sorted(_videos(study, g), key=lambda v: study.sign * v.score) for g in study.groups]
    in_turn = [video for turn in itertools.zip_longest(*ranked) for video in turn if video]
    return _within_budget([*shown, *in_turn])[len(shown) :], len(in_turn)


def diagnosis_clips(study: Study) -> list[Video]:
    """The clips of failed episodes and their rescues, within the budget."""
    clips = [Video(path, 0.0, title, caption) for path, title, caption in rescue_clips(study)]
    return _within_budget(clips)


def _within_budget(videos: Sequence[Video]) -> list[Video]:
    kept: list[Video] = []
    left = VIDEO_BYTES
    for video in videos:
        if len(kept) < MAX_VIDEOS and (size := video.path.stat().st_size) <= left:
            kept.append(video)
            left -= size
    return kept


def _videos(study: Study, group: Group) -> Iterator[Video]:
    for entry in group.chosen:
        labels = factors.label(entry.settings, factors.TRAINING if len(group.entries) > 1 else ())
        title = f"{group.contender} {group.condition} {labels}".strip()
        for path, row in _recorded(entry):
            score = float(row[study.metric])
            facts = f"{study.metric} {number_text(score)}, {counted(row['length'], 'step')}"
            yield Video(
                path, score, title, f"{facts}; episode {row['episode']}, seed {row['seed']}"
            )


def _recorded(entry: Entry) -> Iterator[tuple[Path, dict[str, Any]]]:
    """A link is passed over: it could put any of the reader's files into a page that they share."""
    for run in entry.sources:
        for folder in folders_of(run):
            for path in sorted(folder.glob("videos/episode-*.mp4")):
                index = path.stem.removeprefix("episode-")
                if index.isdecimal() and path.resolve().is_relative_to(folder.resolve()):
                    rows = run.episodes[run.episodes["episode"] == int(index)]
                    for row in rows[rows["seed"].isin(entry.scores.index)].to_dict("records"):
                        yield path, row


def comparisons_table(study: Study, verdicts: Verdicts) -> Table:
    """A row for each verdict."""
    keys = ["contender", "condition", "against"]
    rows = [
        dict(zip(keys, one.names, strict=True))
        | {
            "verdict": one.verdict,
            f"{study.metric} difference": one.difference.estimate,
            "interval": one.basis,
            "remarks": "; ".join(one.remarks),
        }
        for one in verdicts.every
    ]
    return Table("Comparisons", rows, keys, verdicts.note)


def settings_table(results: Sequence[Result]) -> Table:
    """A row per run: every setting and version that differs, and the command that repeats it."""
    runs = _settings_and_versions(results)
    keys = factors.differing(runs)
    jobs = sorted(zip(runs, results, strict=True), key=lambda job: factors.ordering(job[0], keys))
    rows = [
        {key: factors.value_text(run.get(key)) for key in keys} | {"command": _command(result)}
        for run, result in jobs
    ]
    return Table("Settings that differ, and the command for each run", rows)


def shared_settings(results: Sequence[Result]) -> dict[str, str]:
    """The settings and versions that all runs have in common, as text."""
    runs = _settings_and_versions(results)
    first, differing = runs[0] if runs else {}, set(factors.differing(runs))
    return {key: factors.value_text(v) for key, v in first.items() if key not in differing}


def _settings_and_versions(results: Sequence[Result]) -> list[factors.Flat]:
    manifests = [result.manifest for result in results]
    runs = factors.settings_of(manifests)
    for run, manifest in zip(runs, manifests, strict=True):
        facts = {**manifest.versions, "commit": manifest.commit, "ran on": manifest.device}
        run.update({key: value for key, value in facts.items() if value})
    return runs


def _command(result: Result) -> str:
    """A run from Python has no command line, but its folder can be replayed."""
    # A stored line's `report.*` keys could name a stranger's panel, and change no row.
    own = [o for o in result.manifest.overrides if not re.match(r"\+*(resume=|(\w+@)?report\b)", o)]
    return command_line(own or ["command=reproduce", f"runs={result.folder}"])


def title_of(study: Study) -> str:
    """The default heading, which says who was compared where."""
    names = list(dict.fromkeys(group.contender for group in study.groups))
    who = " vs ".join(names) if len(names) <= 3 else counted(len(names), "contender")
    where = " and ".join(study.envs) if len(study.envs) <= 2 else f"{len(study.envs)} environments"
    return f"{who} on {where}" if names else "No episode was scored"


def facts_of(study: Study, results: Sequence[Result]) -> list[str]:
    """Short phrases for the line under the heading."""
    episodes = sum(result.summary["episodes"] for result in results)
    facts = [counted(len(results), "run"), counted(episodes, "episode")] if results else []
    if varied := dict.fromkeys([*study.contender_keys, *study.condition_keys]):
        facts.append(f"varying {', '.join(varied)}")
    direction = "" if study.settings.higher_is_better else ", lower is better"
    return [*facts, f"ranked by {study.metric}{direction}"]


def render(**content: Any) -> str:
    """Fill the page's template, which escapes all text."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hrleval.analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"parts": cell_parts, "embedded": _embedded, "counted": counted}
    return templates.get_template("report.html").render(**content)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:{_MEDIA.get(kind, 'text/plain')};base64,{base64.b64encode(content).decode()}"
