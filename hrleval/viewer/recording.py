"""Frames into files: an MP4, or numbered PNGs."""

import importlib.util
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from hrleval.errors import UserError, missing_extra
from hrleval.io.files import replacing
from hrleval.trees import Array

Writer: TypeAlias = Callable[[Array], None]


def check_encoder() -> None:
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise missing_extra("video", "video")


@contextmanager
def movie(path: Path, fps: float, quality: float = 5) -> Iterator[Writer]:
    """`quality` is out of 10. The file appears once it is whole; a failure is an error."""
    with replacing(path) as partial:
        partial.touch()
        with ExitStack() as stack:
            encoder = None

            def write(frame: Array) -> None:
                nonlocal encoder
                if encoder is None:
                    encoder = stack.enter_context(closing(_encoder(partial, frame, fps, quality)))
                encoder.send(np.ascontiguousarray(frame))

            yield write
        if not partial.stat().st_size:
            raise UserError(f"ffmpeg could not write '{path}'")


def _encoder(path: Path, frame: Array, fps: float, quality: float) -> Generator[Any, Any, Any]:
    import imageio_ffmpeg

    encoder = imageio_ffmpeg.write_frames(
        str(path.resolve()),
        (frame.shape[1], frame.shape[0]),
        fps=fps,
        quality=quality,
        macro_block_size=2,
        ffmpeg_log_level="error",
        output_params=["-preset", "veryfast", "-f", "mp4"],
    )
    encoder.send(None)
    return encoder


def numbered_pictures(folder: Path) -> Writer:
    """`000000.png` onwards. An earlier recording's are neither overwritten nor mixed in."""
    if any(folder.glob("[0-9]" * 6 + ".png")):
        raise UserError(f"'{folder}' already holds frames; use another folder")
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count()
    return lambda frame: save_picture(folder / f"{next(numbers):06d}.png", frame, effort=1)


def save_picture(path: Path, frame: Array, effort: int = 9) -> None:
    with replacing(path) as partial:
        Image.fromarray(frame).save(partial, "png", compress_level=effort)
