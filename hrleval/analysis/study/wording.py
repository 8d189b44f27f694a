"""What a report calls things: the user's `report.names`, and settings in words."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import Flat, value_text

_WORDS = {
    "none": "unperturbed",
    "obs": "observation",
    "p": "probability",
    "train_step": "training steps",
    "action_random": "random actions",
    "action_weak": "weak actions",
    "obs_stuck": "stuck observations",
}
"""For the names that do not read well with spaces in place of their underscores."""
_MULTIPLE = " (multiple of nominal)"


class Wording:
    """Gives display names. With `in_words`, conditions name their perturbations as prose does."""

    def __init__(self, names: Mapping[str, str] | None = None, in_words: bool = False) -> None:
        self._names = names or {}
        self._in_words = in_words
        self._used: set[str] = set()
        choices = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<!\S)(?:[\w.]+=)??({choices})(?!\S)")

    @property
    def unused(self) -> list[str]:
        """The keys of `report.names` that nothing has been called by so far."""
        return [key for key in self._names if key not in self._used]

    def given(self, text: str) -> str | None:
        """The user's name for exactly this text, if there is one."""
        if text in self._names:
            self._used.add(text)
        return self._names.get(text)

    def name(self, label: str) -> str:
        """A label such as `ppo lr=0.1`, with the user's name for each of its words or values."""
        if not self._names:
            return label
        return self._pattern.sub(lambda match: self.given(match[1]) or "", label)

    def setting(self, key: str, run: Flat) -> str:
        """A setting as an axis says it: `action noise (std)` for `perturbation.std`."""
        if name := self.given(key):
            return name
        part = factors.part_of(key)
        field = key.removeprefix(f"{part}.")
        kind, _, quantity = field.partition(".")
        if not factors.is_perturbation(key):
            return _spaced(field)
        if kind in ("scale", "set") and quantity:  # `scale.mass.torso` is the torso's mass.
            words = " ".join(map(_spaced, reversed(quantity.split("."))))
            return words + _MULTIPLE if kind == "scale" else words
        return f"{self._perturbation(run.get(part, part))} ({_spaced(field)})"

    def condition(self, run: Flat, keys: Sequence[str]) -> str:
        """Name a run by these settings. Its `env` is a display name already."""
        where = [run["env"]] if "env" in keys else []
        keys = [key for key in keys if key != "env"]
        if self._in_words:
            return ", ".join([*where, *self.phrases(run, keys)])
        return " ".join(filter(None, [*where, self.name(factors.label(run, keys))]))

    def phrases(self, run: Flat, keys: Sequence[str]) -> list[str]:
        """Each of these settings with its value, as prose says it: `action noise 0.1`."""
        keys = [key for key in keys if run.get(key) is not None]
        detailed = {factors.part_of(key) for key in keys if key != factors.part_of(key)}
        phrases = []
        for key in keys:
            value = value_text(run[key])
            if not (factors.is_perturbation(key) and key == factors.part_of(key)):
                phrases.append(self.given(value) or self._with_value(key, run, value))
            elif key not in detailed:
                phrases.append(self._perturbation(value))
        return phrases

    def _with_value(self, key: str, run: Flat, value: str) -> str:
        """Shorter than an axis's label, since a panel's title may have to hold several."""
        words = self.setting(key, run)
        if words.endswith(_MULTIPLE):
            return f"{words.removesuffix(_MULTIPLE)} \N{MULTIPLICATION SIGN}{value}"
        return f"{words.removesuffix(' (std)')} {value}"

    def _perturbation(self, name: str) -> str:
        return self.given(name) or _spaced(name)


def listed(items: Iterable[str], last: str = "and") -> str:
    """Join items as a sentence does: `a, b and c`."""
    *others, final = [*items] or [""]
    return f"{', '.join(others)} {last} {final}" if others else final


def span_of(counts: Collection[int]) -> str:
    """Describe some counts as `5` if all are equal, or else by their range, as `3 to 5`."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _spaced(name: str) -> str:
    words = re.split(r"[._]", name)
    return _WORDS.get(name) or " ".join(_WORDS.get(word, word) for word in words)
