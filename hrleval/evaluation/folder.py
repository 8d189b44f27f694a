"""The run folder: claimed by one job, and read by everything else."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hrleval.errors import UserError
from hrleval.evaluation import identity, sources
from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.journal import Journal, read_rows
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import Labels, scored, summarise
from hrleval.io.console import note
from hrleval.io.files import locked, read_json
from hrleval.io.secrets import without_secrets
from hrleval.protocols.families import ROUND

EPISODES = "episodes.csv"
SUMMARY = "summary.json"

_PLAYED_TO_THE_END = ("complete", "incomplete")


@dataclass(frozen=True, repr=False)
class Result:
    """An evaluation's outcome."""

    episodes: pd.DataFrame
    """A row per episode, in episode order."""
    summary: dict[str, Any]
    """The content of `summary.json`: counts, and each column's mean or rate with its interval."""
    manifest: Manifest
    """What was run, on what, and how it ended."""
    folder: Path | None = None
    """The run folder, if the run has one."""
    evaluation: Evaluation | None = dataclasses.field(default=None, compare=False, kw_only=True)
    """The settings as they were played, live policies included, if this process played them."""

    def __repr__(self) -> str:
        return f"<Result: {', '.join(f'{key} {value}' for key, value in self._facts().items())}>"

    def _repr_html_(self) -> str:
        """Show the result as a table in Jupyter."""
        return pd.DataFrame([self._facts()]).to_html(index=False)

    def _facts(self) -> dict[str, str]:
        """The few things that say which run this is, and how it went."""
        config, names, summary = self.manifest.config, self.manifest.names, self.summary
        facts = {"agent": config.get("method") or names.get("agent"), "env": names.get("env")}
        if names.get("perturbation", "none") != "none":
            facts["perturbation"] = names["perturbation"]
        facts |= {"episodes": summary.get("episodes"), "errors": summary.get("errors") or None}
        for column in dict.fromkeys(["return", "success", config.get("metric")]):
            mean = summary.get(f"{column}_mean", summary.get(f"{column}_rate"))
            low, high = summary.get(f"{column}_ci", (None, None))
            if mean is not None:
                facts[str(column)] = f"{mean:.5g}" + (
                    "" if low is None else f" [{low:.5g}, {high:.5g}]"
                )
        return {key: str(value) for key, value in facts.items() if value is not None}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out `evaluation`, since a live policy may not be picklable."""
        return vars(self) | {"evaluation": None}

    @staticmethod
    def load(folder: str | Path) -> "Result":
        """Open a run folder, also one that was cut short."""
        folder = Path(folder).expanduser()
        manifest = Manifest.read(folder)
        rows = read_rows(folder / EPISODES, manifest.text_columns)
        if manifest.status in _PLAYED_TO_THE_END:
            return Result(rows, read_json(folder / SUMMARY, "summary"), manifest, folder)
        labels = Labels(tuple(manifest.labels), manifest.groups)
        return Result(rows, summarise(rows, manifest.planned, labels), manifest, folder)

    @staticmethod
    def finished(folder: Path, manifest: Manifest) -> "Result | None":
        """Return the result in `folder` if nothing is left to play. Another job's is refused."""
        if not all((folder / name).exists() for name in (manifests.NAME, EPISODES, SUMMARY)):
            return None
        result = Result.load(folder)
        identity.require_same(result.manifest, manifest, folder)
        rows = scored(result.episodes) if _retries_errors(manifest) else result.episodes
        whole = len(rows) == result.summary["planned"]
        return result if whole and result.manifest.status in _PLAYED_TO_THE_END else None


def is_evaluation(folder: Path) -> bool:
    """Whether a folder holds an evaluation. A damaged one counts, so that it is not missed."""
    try:
        return Manifest.read(folder).command == "evaluate"
    except UserError:
        return True


@contextmanager
def claim(folder: Path, manifest: Manifest, resume: bool = False) -> Iterator[Manifest]:
    """Hold `folder` for one job, and record in its manifest if the job stops early."""
    # Two jobs of a sweep can turn out to be the same one; the second waits, and finds it done.
    with locked(folder, wait=resume and manifest.sweep is not None):
        manifest = _continuing(folder, manifest, resume)
        manifest.write(folder)
        if _retries_errors(manifest) and (folder / EPISODES).exists():
            _forget_errors(folder)
        try:
            yield manifest
        except BaseException as error:
            status: manifests.Status = "failed" if isinstance(error, Exception) else "interrupted"
            cause = without_secrets(str(error) or type(error).__name__, manifest.config)
            # The job may have saved changes to the manifest since it was claimed.
            dataclasses.replace(Manifest.read(folder), status=status, error=cause).write(folder)
            raise
        finally:
            # The job may have saved its own copy of the manifest, which lacks late imports.
            with suppress(OSError):
                sources.update_record(folder, claimed=manifest)


def _continuing(folder: Path, manifest: Manifest, resume: bool) -> Manifest:
    """Return `manifest` with the record of the run that it continues. Any other is refused."""
    if not any((folder / name).exists() for name in (manifests.NAME, EPISODES, SUMMARY)):
        return manifest
    if not resume:
        raise UserError(f"'{folder}' already holds a run; add resume=true, or use another folder")
    before = Manifest.read(folder)
    identity.require_same(before, manifest, folder)
    earlier = before.earlier
    if changes := manifest.changes_since(before):
        note(f"resuming '{folder}', but {'; '.join(changes)}")
        earlier += (before.surroundings(),)
    first_format = before.first_format or before.format
    return dataclasses.replace(
        manifest,
        started=before.started,
        earlier=earlier,
        modules=before.modules | manifest.modules,
        first_format=first_format if first_format < manifest.format else None,
    )


def _retries_errors(manifest: Manifest) -> bool:
    """Whether a resumed job plays its `error` rows again: not if they steered what came after."""
    steered = manifest.config.get("precision") or ROUND in manifest.groups
    return manifest.command == "evaluate" and not steered


def _forget_errors(folder: Path) -> None:
    if count := Journal(folder / EPISODES).forget_errors():
        note(f"episodes played again, as they ended in an error: {count}")
