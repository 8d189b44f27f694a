"""MuJoCo Warp: thousands of copies of one model, advanced by a control step in one graph."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from mujoco.batch import MODEL_FIELDS
from mujoco_warp import OverflowType
from torch import Tensor

from hrleval.envs.physics.batch import ControlStep
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.errors import UserError
from hrleval.io.console import note, warn
from hrleval.nn.devices import resolve_device
from hrleval.nn.tensors import collector_paused
from hrleval.trees import Array, Namespace

STATE = ("time", "qpos", "qvel", "act", "qacc_warmstart")
"""The fields that a step changes and the next one starts from."""
PLACED = ("xfrc_applied", "mocap_pos", "mocap_quat")
"""The fields that a step reads and leaves as they are."""

_NOT_FAULTS = OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS
"""MuJoCo, too, carries on when its solver has used all of its iterations."""
DIVERGED = int(OverflowType.BADQACC)
OVERFLOWED = int(OverflowType.ALL & ~_NOT_FAULTS & ~OverflowType.BADQACC)
_OUT_OF_ROWS = int(OverflowType.NEFC | OverflowType.NJMAX_NNZ)
_OUT_OF_CONTACTS = int(OverflowType.BROADPHASE | OverflowType.NARROWPHASE | OverflowType.CCD)

_FIRST_SIZES = (16, 64), (32, 128)
"""The contacts and constraint rows that a world has room for at first: small models, and others."""
_SMALL_MODEL = 12
"""The most degrees of freedom of a small model."""
_MOST_CONTACTS, _MOST_ROWS = 512, 2048
"""The buffers of a world grow up to these sizes. An episode that needs more is an error."""
REPEATABLE = int(mjw.DeterminismType.ALL)
"""A step sums contacts and constraints by atomic additions. Those repeat only in a fixed order of
threads, and the threads follow the order of the contacts and of the rows, so all parts are needed.
"""
_MOST_DENSE_DOFS = 60
"""Warp has dense Jacobians for models of up to this many degrees of freedom."""
_FEWEST_ITERATIONS = 10
"""With fewer, single steps of a quadruped differed from MuJoCo's by up to 0.07 radians."""
_POSES = frozenset({"xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "site_xpos"})


def choose_device(requested: str) -> str:
    """Return the GPU that `cuda:N` names or else the first, or `cpu` on a machine without any."""
    wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)
    device = resolve_device(requested if requested.startswith("cuda") else "auto")
    if device != "cpu" and not wp.is_cuda_available():
        raise UserError(
            "physics=warp would leave the GPU idle, as torch finds it but Warp does not; "
            "update the NVIDIA driver, or use physics=cpu"
        )
    if device == "cpu" and wp.is_cuda_available():
        raise UserError(
            "physics=warp would leave the GPU idle, as Warp finds it but torch does not; "
            "install a build of torch with CUDA, or use physics=cpu"
        )
    if device == "cpu":
        note("there is no GPU, so physics=warp runs on one core and is slower than physics=cpu")
    return device


class WarpPhysics:
    """A world for each slot of a `CpuPhysics`, with the same model and physical parameters.

    The tensors in `fields`, and `controls` (worlds, substeps, actuators), share Warp's memory.
    Write the state and the controls there, call `advance`, and read the results. They stay in
    place until `grow` or `copy_parameters` returns true. `determinism` has the bits of Warp's
    `DeterminismType`.
    """

    def __init__(
        self, host: CpuPhysics, control_step: ControlStep, device: str, determinism: int
    ) -> None:
        self._host, self._control_step, self._worlds = host, control_step, host.batch.nsim
        self._device = wp.device_from_torch(device)
        self._source = _adapted(host.model, control_step, determinism)
        with wp.ScopedDevice(self._device):
            self._model = _put_model(self._source)
        # On the CPU, kernels run in one thread, whose sums always have the same order.
        self._model.opt.deterministic = determinism if self._device.is_cuda else 0
        self._is_warm = False
        self._graph: Any = None
        self._own_parameters: dict[str, Tensor] = {}
        self._contacts, self._rows = _FIRST_SIZES[host.model.nv > _SMALL_MODEL]
        self._allocate()

    @property
    def growable(self) -> int:
        """The bits of `fields["overflow"]` that `grow` can still cure."""
        rows = _OUT_OF_ROWS if self._rows < _MOST_ROWS else 0
        return rows | (_OUT_OF_CONTACTS if self._contacts < _MOST_CONTACTS else 0)

    def advance(self) -> None:
        """Queue one control step of every world. It leaves its faults in `fields["overflow"]`."""
        with wp.ScopedDevice(self._device), self._in_order_with_torch():
            if not self._is_warm:  # The first step compiles and loads kernels, outside any graph.
                self._substeps()
            elif self._graph is None:
                with collector_paused(), wp.ScopedCapture() as capture:
                    self._substeps()
                self._graph = capture.graph
            if self._graph is not None:
                wp.capture_launch(self._graph)
        self._is_warm = True

    def grow(self, overflow: int) -> bool:
        """Double the buffers that these bits say were too small, and return whether any grew."""
        if not (overflow := overflow & self.growable):
            return False
        self._rows *= 2 if overflow & _OUT_OF_ROWS else 1
        self._contacts *= 2 if overflow & _OUT_OF_CONTACTS else 1
        self._allocate()
        return True

    def copy_parameters(self, slots: Array, xp: Namespace) -> bool:
        """Give these worlds the physical parameters that their slots have on the host.

        Return whether a field became one with a value for each world, which moves it in memory.
        """
        moved, rows = False, xp.asarray(slots)
        for name, values in self._host_parameters(_parameter_names(per_world=True)):
            if name not in self._own_parameters:
                self._own_parameters[name], moved = self._expanded(name), True
            own = self._own_parameters[name]
            own[rows] = xp.asarray(values[slots].astype(np.float32)).reshape(-1, *own.shape[1:])
        if moved:
            self._share_fields()
        return moved

    def refuse_shared_parameters(self, slots: Array) -> None:
        """Refuse these slots' changes to a field of which Warp has only one for all worlds."""
        for name, values in self._host_parameters(_parameter_names(per_world=False)):
            # Warp reads only the meshes' bounding boxes, and a centre of mass moves only a body's.
            if name != "bvh_aabb" and (values[slots] != getattr(self._host.model, name)).any():
                raise UserError(
                    f"physics=warp cannot give each episode its own {name}, which this change of "
                    "the dynamics needs on this robot; use physics=cpu"
                )

    @contextmanager
    def _in_order_with_torch(self) -> Iterator[None]:
        """Have the GPU do Warp's work after torch's earlier work, and before its later work."""
        if not self._device.is_cuda:
            yield
            return
        warps = wp.stream_to_torch(self._device)
        torchs = torch.cuda.current_stream(warps.device)
        warps.wait_stream(torchs)
        yield
        torchs.wait_stream(warps)

    def _host_parameters(self, names: tuple[str, ...]) -> Iterator[tuple[str, Array]]:
        """Yield those of the named model fields that have a value for each slot on the host."""
        for name in names:
            if (values := self._host.batch.expanded(name)) is not None and values.size:
                yield name, values

    def _expanded(self, name: str) -> Tensor:
        owner = self._model.opt if name.startswith("opt.") else self._model
        shared = attrgetter(name)(self._model)
        repeated = shared.numpy().repeat(self._worlds, axis=0)
        own = wp.array(repeated, dtype=shared.dtype, device=self._device)
        setattr(owner, name.removeprefix("opt."), own)
        wp.synchronize_device(self._device)
        return wp.to_torch(own)

    def _allocate(self) -> None:
        model, substeps = self._source, self._control_step.substeps
        wp.synchronize_device(self._device)  # Queued work may still use the old buffers.
        with wp.ScopedDevice(self._device):
            self._data = data = mjw.make_data(model, self._worlds, self._contacts, njmax=self._rows)
            self._by_substep = {}
            for name in ("ctrl", *self._control_step.recorded):
                field = getattr(data, name)
                self._by_substep[name] = wp.zeros((substeps, *field.shape), field.dtype)
        wp.synchronize_device(self._device)
        self._share_fields()

    def _share_fields(self) -> None:
        self._is_warm, self._graph = False, None
        by_substep = {k: wp.to_torch(v).transpose(0, 1) for k, v in self._by_substep.items()}
        self.controls = by_substep.pop("ctrl")
        self.fields = {f"recorded_{name}": values for name, values in by_substep.items()}
        checked = "overflow", "qacc_smooth"
        for name in {*STATE, *PLACED, "geom_size", *checked, *self._control_step.fields}:
            array = getattr(self._data if hasattr(self._data, name) else self._model, name)
            if array.size:
                tensor = wp.to_torch(array)
                self.fields[name] = tensor.expand(self._worlds, *tensor.shape[1:])

    def _substeps(self) -> None:
        """Launch a control step's kernels, which leave the fields as `CpuPhysics` does."""
        model, data, step = self._model, self._data, self._control_step
        data.overflow.zero_()
        for substep in range(step.substeps):
            wp.copy(data.ctrl, self._by_substep["ctrl"][substep])
            mjw.step(model, data)
            for name in step.recorded:
                wp.copy(self._by_substep[name][substep], getattr(data, name))
        if "cfrc_ext" in step.fields:
            mjw.rne_postconstraint(model, data)
        if step.current and step.fields <= _POSES | {"cfrc_ext"}:
            mjw.kinematics(model, data)
        elif step.current:
            mjw.step1(model, data)
            if "sensordata" in step.recorded:  # Warp counts contact sensors among these.
                mjw.sensor_acc(model, data, skip_rne_postconstraint=True)


def _adapted(model: mujoco.MjModel, control_step: ControlStep, determinism: int) -> mujoco.MjModel:
    """Return a copy of the model with the same physics, and the options that cost Warp least."""
    model = copy.copy(model)
    if "sensordata" not in control_step.fields | control_step.recorded:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
    if determinism and model.nv <= _MOST_DENSE_DOFS:
        # The deterministic mode keeps and sorts every term of every atomic sum. The sparse solver
        # has so many that thousands of humanoids would not fit in a GPU's memory.
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    return model


def _put_model(model: mujoco.MjModel) -> mjw.Model:
    """Return Warp's copy of a model, or refuse it and name what Warp would simulate otherwise."""
    if min(model.opt.iterations, model.opt.ls_iterations) < _FEWEST_ITERATIONS:
        warn(
            f"with iterations={model.opt.iterations} and ls_iterations={model.opt.ls_iterations}, "
            "this model's solver stops early, and Warp's stops elsewhere than MuJoCo's, so results "
            "can differ from those of physics=cpu by more than rounding"
        )
    unsupported = {
        "flexible bodies": model.nflex,
        "delayed actuators or sensors": model.nhistory,
        "sleeping": model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP,
    }
    try:
        for feature in filter(unsupported.get, unsupported):
            raise NotImplementedError(f"it has {feature}")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* < MJ_MINMU")  # The solver raises them to that.
            converted = mjw.put_model(model)
    except (NotImplementedError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise UserError(
            f"physics=warp cannot run this model faithfully ({cause}); use physics=cpu"
        ) from None
    converted.opt.warn_overflow = False  # Overflows are read from their flags.
    return converted


@cache
def _parameter_names(per_world: bool) -> tuple[str, ...]:
    """Return the host's model fields that Warp has for each world, or else only once."""
    names = []
    for prefix, holder in (("", mjw.Model), ("opt.", mjw.Option)):
        for field in dataclasses.fields(holder):
            shape = getattr(field.type, "shape", None)
            if shape and prefix + field.name in MODEL_FIELDS and (shape[0] == "*") == per_world:
                names.append(prefix + field.name)
    return tuple(names)
