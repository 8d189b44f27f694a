"""`report.html`: one file that holds its figures, videos and downloads, and fetches nothing."""

import base64
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Entry, Group, Study
from hrleval.analysis.study.runs import folders_of
from hrleval.analysis.tables import cell_parts, counted, number_text

MAX_VIDEOS = 12
VIDEO_BYTES = 12_000_000

_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "mp4": "video/mp4", "csv": "text/csv"}


@dataclass(frozen=True)
class Video:
    path: Path
    score: float
    title: str
    caption: str


def worst_videos(study: Study) -> tuple[list[Video], int]:
    """Each group's worst recording, then its next, within the budget; and how many there are."""
    ranked = [sorted(_videos(study, g), key=lambda v: study.sign * v.score) for g in study.groups]
    in_turn = [video for turn in itertools.zip_longest(*ranked) for video in turn if video]
    kept: list[Video] = []
    left = VIDEO_BYTES
    for video in in_turn:
        if len(kept) < MAX_VIDEOS and (size := video.path.stat().st_size) <= left:
            kept.append(video)
            left -= size
    return kept, len(in_turn)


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


def render(**content: Any) -> str:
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
