"""The subsets of a data set, and the choice among them."""

import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuhog.io.annotations.finder import folded
from gpuhog.io.annotations.photo import Photo

Part = Callable[[], list[Photo]]
"""Reads some of a data set's images. Only the parts that are chosen are ever read."""

Purpose = Literal["train", "evaluate"]

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


def role(name: str) -> str | None:
    """What a subset is for: "val" for valid, Val2017, instances_val, valset and obj_validation_data."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    roles = [_ROLES[key] for word in words if (key := word.lower().removesuffix("set")) in _ROLES]
    return "trainval" if roles == ["train", "val"] else next(iter(roles), None)


def failing(message: str) -> Part:
    """A part with a fault, which matters only if it is chosen."""

    def read() -> list[Photo]:
        raise ValueError(message)

    return read


class Choice(NamedTuple):
    parts: list[Part]
    names: list[str]  # of the subsets that were chosen
    notes: list[str]


@dataclass
class Catalogue:
    format: str
    parts: list[Part]
    subsets: dict[str, list[Part]] = field(default_factory=dict)  # those named as train, val or test
    groups: dict[str, list[Part]] = field(default_factory=dict)  # whatever else can be chosen by name
    notes: list[str] = field(default_factory=list)  # on what is left out

    @classmethod
    def by_names(cls, format: str, names: Mapping[Part, Sequence[str]]) -> "Catalogue":
        """Sorts parts into subsets by their `names`: those of their folders, outermost first, and perhaps of the file.

        The first name with a role, such as "valid", is the part's subset. Its other names become groups.
        """
        catalogue = cls(format, list(names))
        # A folder that holds everything may be called "test" for other reasons, so the names below it come first.
        shared = len(os.path.commonprefix([tuple(each) for each in names.values()]))  # noqa: RUF071
        for part, own in names.items():
            subset = next(filter(role, [*own[shared:], *reversed(own[:shared])]), None)
            if subset:
                catalogue.subsets.setdefault(subset, []).append(part)
            for name in dict.fromkeys(own):
                if name != subset and (name in own[shared:] or not role(name)):
                    catalogue.groups.setdefault(name, []).append(part)
        return catalogue

    def choose(self, split: str | None, purpose: Purpose | None) -> Choice:
        """What `split` names; or else what suits the purpose; or else everything."""
        if split is not None:
            chosen = self._named(split)
        elif purpose and self.subsets:
            chosen = self._suited(purpose)
        else:
            chosen = None
        if chosen is None:
            return Choice(self.parts, list(self.subsets), [])
        parts = dict.fromkeys(part for each in chosen.values() for part in each)
        others = [name for name, each in self.subsets.items() if not all(part in parts for part in each)]
        unused = sum(part not in parts for part in self._in_no_subset())
        notes = [f"Not used: {_subsets_in_words(others)}."] if others else []
        if unused:
            notes.append(f"Not used, since they are in no subset: {unused:,} of the annotations' files or images.")
        if purpose == "evaluate" and any(part in parts for each in self._with_role("train").values() for part in each):
            warnings.warn(
                "these images include training images: a model that learned them scores too well", stacklevel=1
            )
        return Choice(list(parts), [name for name in chosen if name], notes)

    def _named(self, split: str) -> dict[str, list[Part]] | None:
        if found := self._called(split):
            return found
        if folded(split.strip()) == "all":
            return None
        chosen: dict[str, list[Part]] = {}
        for name in re.split(r"[,+]", split):
            if not (found := self._called(name)):
                names = [*self.subsets, *self.groups][:12]
                known = f"there are {', '.join(names)}" if names else "it has no subsets"
                raise ValueError(" ".join([f"there is no split {name.strip()!r}; {known}.", *self.notes]))
            chosen |= found
        return chosen

    def _called(self, name: str) -> dict[str, list[Part]]:
        name = folded(name.strip())
        exact = {each: parts for each, parts in self.subsets.items() if folded(each) == name}
        groups = {each: parts for each, parts in self.groups.items() if folded(each) == name}
        by_role = self._with_role(_ROLES[name]) if name in _ROLES else {}
        return exact or by_role or groups

    def _suited(self, purpose: Purpose) -> dict[str, list[Part]]:
        for wanted in ("train",) if purpose == "train" else ("val", "test"):
            if found := self._with_role(wanted):
                return found
        if purpose == "train" and (both := self._with_role("trainval")):
            held_out = {part for each in self._with_role("val").values() for part in each}
            return {name: [part for part in each if part not in held_out] for name, each in both.items()}
        if rest := self._in_no_subset():
            return {"": rest}
        if purpose == "train" and len({role(name) for name in self.subsets}) > 1:
            raise ValueError(f"it has {_subsets_in_words(list(self.subsets))}, but no train: choose with split=")
        return self.subsets

    def _with_role(self, wanted: str) -> dict[str, list[Part]]:
        return {name: parts for name, parts in self.subsets.items() if role(name) == wanted}

    def _in_no_subset(self) -> list[Part]:
        assigned = {part for each in self.subsets.values() for part in each}
        return [part for part in self.parts if part not in assigned]


def _subsets_in_words(names: Sequence[str]) -> str:
    return f"the subset{'s' * (len(names) > 1)} {', '.join(names)}"
