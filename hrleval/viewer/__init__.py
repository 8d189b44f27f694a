"""Draws what an agent sees and thinks, in a window, a film or pictures.

All of them, and `video=` too, show the same frames. This module has only the settings of
`command=watch`, so that it imports nothing heavy.
"""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from hrleval.errors import UserError
from hrleval.settings import Count, Index, Settings, settings

Place = Annotated[Path, AfterValidator(Path.expanduser)]


@settings
class Viewing(Settings):
    """What `command=watch` shows, and where. Any of the outputs can be had together."""

    mp4: Place | None = None
    """A file for a film of all the frames."""
    frames: Place | None = None
    """A folder for all the frames, as numbered PNGs."""
    picture: Place | None = None
    """A PNG file for the last frame."""
    window: bool | None = None
    """Whether to open a window; by default, unless a file or folder is named."""
    paused: bool = False
    """Start the window paused."""
    episode: Index = 0
    """The episode to start from, as numbered in `episodes.csv`."""
    steps: Count | None = None
    """The most steps that are shown of each episode; by default all."""
    fps: Annotated[float, Field(ge=0.1, le=1000)] | None = None
    """Steps shown each second; by default as in simulated time, up to 60."""
    panels: tuple[str, ...] = ()
    """The panels to show; by default all that have their signals."""
    colours: Place | None = None
    """A table of the classes' colours, with the columns `index` (or `name`) and `color`."""

    def __post_init__(self) -> None:
        for key, path, suffix in (("mp4", self.mp4, ".mp4"), ("picture", self.picture, ".png")):
            if path and (path.suffix.lower() != suffix or path.is_dir()):
                raise UserError(f"{key} should name a file that ends in {suffix}, not '{path}'")
        if not (self.writes or self.opens_window):
            raise UserError("window=false needs mp4, frames or picture, or nothing would be seen")

    @property
    def writes(self) -> bool:
        """Whether any file or folder is to be written."""
        return bool(self.mp4 or self.frames or self.picture)

    @property
    def opens_window(self) -> bool:
        """Whether a window is to be opened."""
        return not self.writes if self.window is None else self.window
