"""`command=train`: trains a built-in method into a run folder."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator
from pydantic_core import ArgsKwargs

from hrleval.analysis.study.settings import ReportSettings
from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.commands.trained import Scoring, evaluations_of, keep_latest
from hrleval.errors import UserError
from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.manifest import Manifest, describe_files
from hrleval.evaluation.settings import AnyAgent, AnyEnv, AnyPhysics, Device, Threads, cores_for
from hrleval.io.console import note
from hrleval.io.files import require_file
from hrleval.protocols.training import SNAPSHOTS, Trainable, TrainingJob, merged
from hrleval.settings import Index, settings


@settings
class Train(Command):
    """Train an agent into a run folder. A sweep also evaluates its agents, and compares them."""

    agent: AnyAgent
    """The method to train. Its own settings, under `agent.training`, say how."""
    by_agent: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """For a sweep over methods: settings for one of them alone, beneath those under `agent`."""
    env: AnyEnv
    """The environment to train on."""
    logger: AnyLogger
    """Where the learning curves go besides `curves.csv`."""
    train_seed: Index | None = None
    """Seeds the weights, the exploration and the training episodes; 0 if not given."""
    seed: Index | None = None
    """Chooses the episodes on which a sweep is evaluated; without `train_seed`, it is refused."""
    name: str | None = None
    """A name for this run."""
    threads: Threads = "auto"
    """Cores for simulators and learner; `auto` is all that this process may use."""
    device: Device = "auto"
    """Where networks are trained: `cpu`, `cuda[:N]`, or `auto` for a GPU if there is one."""
    physics: AnyPhysics = "cpu"
    """`cpu`, or `warp` to simulate the training episodes on a GPU. Validation stays on the CPU."""
    repeatable: bool = True
    """Whether `physics=warp` simulates to the same last bit every time. `false` is faster."""
    trust: bool = False
    """Whether goal spaces and source policies may name code, which is then run."""
    evaluation: Scoring | None = Scoring()
    """How a sweep evaluates each of its training runs; `null` for not at all."""
    report: ReportSettings = ReportSettings()
    """What the report at the end of a sweep compares, and how."""
    resume: bool = False
    """Go on from the last report of the run or sweep in the output folder."""

    @model_validator(mode="before")
    @classmethod
    def _add_the_agents_own(cls, given: ArgsKwargs) -> ArgsKwargs:
        """Lay `agent` over its entry in `by_agent`, where `hsd_bandit` means `HsdBandit`."""
        fields = dict(given.kwargs or {})
        agent, by_agent = fields.get("agent"), fields.get("by_agent")
        if isinstance(agent, Mapping) and isinstance(by_agent, Mapping):
            kind = str(agent.get("_target_")).rpartition(".")[2].lower()
            own = {str(name).replace("_", ""): values for name, values in by_agent.items()}
            fields["agent"] = merged(own.get(kind, {}), agent)
        return ArgsKwargs(given.args, fields)

    def run(self, launch: Launch) -> Path:
        """Train into the job's run folder, unless that is done already, and return the folder."""
        from hrleval.evaluation.identity import find_folder
        from hrleval.nn.devices import resolve_device

        self._check(launch)
        share = launch.with_its_share(self)
        manifest = self._manifest(launch, resolve_device(share.device))
        name = launch.choices["agent"], f"seed{self.train_seed or 0}", manifest.fingerprint[:10]
        folder = find_folder(launch.folder(*name), manifest)
        # A used sweep folder has been refused already, so whatever is there is this job's own.
        resume = self.resume or launch.in_sweep
        scoring = self.evaluation if launch.in_sweep else None
        checkpoint = _finished(folder, manifest) if resume else None
        checkpoint = checkpoint or share._train(folder, manifest, resume, scoring is not None)
        print(f"Trained. Evaluate it with agent.checkpoint={checkpoint}")
        if scoring:
            scoring.run(share, launch, folder, checkpoint)
        return folder

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """End a sweep with the report on the evaluations of its runs."""
        launch = outcomes[0].launch
        if launch.in_sweep and self.evaluation:
            from hrleval.analysis.study.runs import find_runs
            from hrleval.commands.report import report_on

            folders = find_runs([evaluations_of(o.folder) for o in outcomes if o.folder])
            failures = [(o.launch.label, o.error) for o in outcomes if o.error is not None]
            report_on(folders, failures, self.report, launch.output)

    def _check(self, launch: Launch) -> None:
        from hrleval.evaluation.session import check_physics

        if self.seed is not None and (self.train_seed is None or "seed" in launch.swept):
            raise UserError(
                "seed only chooses evaluation episodes, so each value would train the same agent; "
                f"use train_seed={self.seed}"
            )
        if not isinstance(self.agent, Trainable):
            raise UserError(f"agent={launch.choices['agent']} cannot be trained")
        if not self.trust:
            self.agent.refuse_code(self.env)
        check_physics(self.physics, self.env)
        self.agent.check_trainable(self.env)

    def _train(self, folder: Path, manifest: Manifest, resume: bool, keep_all: bool) -> Path:
        from hrleval.evaluation.folder import claim
        from hrleval.evaluation.sources import ImportWatch
        from hrleval.nn.devices import resolve_device, torch_threads
        from hrleval.training.curves import Curves

        def log(stage: str, step: int, figures: Mapping[str, float]) -> None:
            imports.check()
            curves.log(stage, step, figures)
            if keep_all:
                keep_latest(job)

        assert isinstance(self.agent, Trainable)
        device, threads = resolve_device(self.device), cores_for(self.threads)
        if self.device == "auto" and device != "cpu":
            note(f"device=auto chose {device}; with small networks, device=cpu may be faster")
        seed, physics = self.train_seed or 0, self.physics
        job = TrainingJob(self.env, seed, folder, log, device, threads, physics, self.repeatable)
        with (
            claim(folder, manifest, resume) as manifest,
            self.logger.open(folder) as logger,
            torch_threads(threads),
        ):
            curves, imports = Curves(folder, logger), ImportWatch(folder)
            checkpoint = self.agent.train(job)
            files = manifest.files | describe_files({"checkpoint": checkpoint})
            dataclasses.replace(manifest, status="complete", files=files).write(folder)
            shutil.rmtree(folder / SNAPSHOTS, ignore_errors=True)
        return checkpoint

    def _manifest(self, launch: Launch, device: str) -> Manifest:
        from hrleval.evaluation.identity import describe_training

        manifest = describe_training(self.agent, self.env, self.train_seed or 0, self.physics)
        how = {key: getattr(self, key) for key in ("name", "threads", "device", "repeatable")}
        return dataclasses.replace(
            manifest,
            config=manifest.config | how,
            overrides=tuple(launch.overrides),
            sweep=launch.sweep,
            names={**launch.choices, "env": self.env.name},
            device=device,
        )


def _finished(folder: Path, manifest: Manifest) -> Path | None:
    """Return the checkpoint in `folder` if training has ended there. Another job's is refused."""
    from hrleval.evaluation.identity import require_same

    if not (folder / manifests.NAME).exists():
        return None
    before = Manifest.read(folder)
    require_same(before, manifest, folder)
    if before.status != "complete":
        return None
    return require_file(folder / Path(before.files["checkpoint"]["path"]).name)
