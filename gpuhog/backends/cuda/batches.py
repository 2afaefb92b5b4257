"""One batch from pixels to hits or to final boxes: an upload, a fixed run of launches, a download and a wait.

A batch is written down once for its sizes and model, and then run for any images like them. Lists have a capacity.
If one overflows, the counts that come back say how much room the batch needs, and it is written down again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands, Program
from gpuhog.backends.cuda.contest import Contest, Shortlist
from gpuhog.backends.cuda.device import Lane
from gpuhog.backends.cuda.hits import List, Placer, Scores
from gpuhog.backends.cuda.images import Images, Stack
from gpuhog.backends.cuda.kinds import Kind
from gpuhog.backends.cuda.launch import THREADS, WIDE_WARPS
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.pinned import home_of
from gpuhog.backends.cuda.runtime import DeviceArray
from gpuhog.backends.cuda.second_stage import SecondStage
from gpuhog.backends.cuda.tables import groups
from gpuhog.backends.cuda.transfers import in_memory_order
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Hits, Job
from gpuhog.backends.query import HITS_PER_CANDIDATE, Found, Query
from gpuhog.backends.refiners import Refiner
from gpuhog.geometry import Lattice

_SCORES_PER_HIT = 64
"""The first guess at the room for all of an image's hits: one for so many scores."""

_PIXELS_PER_CANDIDATE = 1000
"""The first guess at the second stage's slots: one for so many pixels, which is what `face` takes."""

_MOST_HITS = 1 << 30


@dataclass
class Room:
    """What the batches of one model have had use for. It only grows."""

    hits: int = 0  # in each image, if all are listed
    hits_per_candidate: int = HITS_PER_CANDIDATE  # if only the best are, for a shortlist
    candidates: int = 256  # on average, since a batch's images share the slots of the second stage
    rounds: int = 1  # of the second stage
    boxes: int = 128

    def grow(self, name: str, needed: int) -> None:
        """With some to spare, or a stream of ever fuller images would run every batch twice."""
        setattr(self, name, max(getattr(self, name), 1 << needed.bit_length()))


class Batch(ABC):
    """The part that is common to scans and searches: from pixels to scores."""

    program: Program

    def __init__(self, library: Library, jobs: Sequence[Job], kind: Kind, room: Room, all_reductions: bool) -> None:
        self.library, self.kind, self.room = library, kind, room
        self.commands = commands = Commands(library.runtime)
        self.copies = [self._copy(job.image, n) for n, job in enumerate(jobs)]
        stacks = [Stack(job.plan, 1, job.image.shape[2]) for job in jobs]
        self.images = Images.listed(commands, stacks, kind.dtype, all_reductions)
        self.checks = kind.read(commands, self.images)

    def bind(self, lane: Lane) -> None:
        self.program = self.commands.bind(lane.staging)
        self._places = self.images.places()

    def run(self, jobs: Sequence[Job]) -> bool:
        """Whether every list had room. If not, `room` has grown."""
        arrays = [
            self._sent(job.image, copy) if copy else job.image for job, copy in zip(jobs, self.copies, strict=True)
        ]
        self._places[:] = [(array.data.ptr, *array.strides) for array in arrays]
        self.program.start()
        self.program.finish()
        self.faults = self.kind.faults(self.checks, arrays)
        return self._had_room()

    def _copy(self, image: Array, number: int) -> Buffer | None:
        """Room for an image from main memory. One that is not pinned yet joins the batch's upload."""
        if home_of(image) == "pinned":
            return self.commands.scratch(f"image {number}", image.shape, image.dtype)
        return self.commands.input(image.shape, image.dtype) if isinstance(image, np.ndarray) else None

    def _sent(self, image: np.ndarray, copy: Buffer) -> DeviceArray:
        if not image.flags.c_contiguous:
            ordered, restore = in_memory_order(image)
            self._send(ordered, copy)
            return restore(copy.array.reshape(*ordered.shape))
        self._send(image, copy)
        return copy.array

    def _send(self, image: np.ndarray, copy: Buffer) -> None:
        if copy.host is None:
            self.library.runtime.copy_in(copy.array, np.ascontiguousarray(image))
        else:
            copy.host.reshape(image.shape)[...] = image

    def _scan(self, templates: Layer, threshold: float, query: Query | None, limit: int) -> Scores:
        scores = Scores(self.commands, self.library, self.images, templates, threshold, query)
        scores.compute(self.library.engine(self.kind.lattice, *self.kind.engine_pixels), limit)
        return scores

    def _room_for_all(self, scores: Scores, threshold: float) -> tuple[int, int]:
        """The shape of the list of hits."""
        most = int(scores.sizes.max())
        expected = most if threshold == -np.inf else most // _SCORES_PER_HIT + THREADS
        return len(scores.sizes), max(min(most, max(expected, self.room.hits), _MOST_HITS), 1)

    @abstractmethod
    def _had_room(self) -> bool:
        """After a run."""

    def _holds_all(self, hits: List) -> bool:
        most = int(hits.counts.host.max())
        if most > _MOST_HITS:
            raise ValueError(f"{most:,} hits in one image are past the limit of {_MOST_HITS:,}: raise the threshold")
        return self._fits("hits", most, hits.capacity)

    def _fits(self, name: str, needed: int, capacity: int) -> bool:
        if needed > capacity:
            self.room.grow(name, needed)
        return needed <= capacity


class ScanBatch(Batch):
    def __init__(
        self, library: Library, jobs: Sequence[Job], kind: Kind, room: Room, limit: int, goal: tuple[Layer, float]
    ) -> None:
        super().__init__(library, jobs, kind, room, all_reductions=False)
        templates, threshold = goal
        scores = self._scan(templates, threshold, None, limit)
        self.hits = scores.list_hits(self.commands.output(self._room_for_all(scores, threshold), sources.struct("Hit")))

    def results(self) -> list[Hits | ValueError]:
        results: list[Hits | ValueError] = []
        for hits, count, error in zip(self.hits.items.host, self.hits.counts.host, self.faults, strict=True):
            found = hits[:count]
            found = found[np.lexsort([found["model"], found["window"]])]
            windows, templates = found["window"].astype(np.int64), found["model"].astype(np.int64)
            results.append(error or Hits(windows, templates, found["score"].copy()))
        return results

    def _had_room(self) -> bool:
        return self._holds_all(self.hits)


class _Round(NamedTuple):
    """What comes back about one round of the second stage. The counters are for each image, but for the slots."""

    hits: List
    survivors: Buffer
    lengths: np.ndarray  # of full shortlists
    shortlist: Shortlist
    goes_on: Buffer


class SearchBatch(Batch):
    def __init__(self, library: Library, jobs: Sequence[Job], kind: Kind, room: Room, limit: int, query: Query) -> None:
        super().__init__(library, jobs, kind, room, all_reductions=query.refiner is not None)
        commands, self.query = self.commands, query
        self.kernels = library.kernels(CHANNELS=1 if kind.channels == 1 else 3)
        self.kinds, self.placer = commands.table(query.kinds), Placer(commands, self.kernels, self.images, query)
        self.rounds: list[_Round] = []
        scores = self._scan(query.templates, query.scan_threshold, query, limit)
        if query.refiner:
            self.candidates = self._refine(scores, query.refiner, limit)
        else:
            hits = commands.scratch("hits", self._room_for_all(scores, query.scan_threshold), sources.struct("Hit"))
            self.candidates = self.placer.place(scores.list_hits(hits))

        contest = Contest(commands, library, self.images, self.kinds, self.candidates, query.final_rules)
        lists = len(jobs), min(room.boxes, self.candidates.capacity)
        self.box_counts, self.boxes = contest.listed, commands.output((*lists, 4), np.float32)
        self.scores, self.templates = commands.output(lists, np.float32), commands.output(lists, np.int32)
        contest.gather_boxes(self.boxes, self.scores, self.templates, query.votes)

    def results(self) -> list[Found | ValueError]:
        counts = self.box_counts.host.tolist()
        return [fault or self._found(n, counts[n]) for n, fault in enumerate(self.faults)]

    def _found(self, image: int, count: int) -> Found:
        """Boxes come in order of rank, which may favour their size."""
        scores = self.scores.host[image, :count]
        order = (-scores).argsort(kind="stable")
        return Found(self.boxes.host[image].take(order, axis=0), scores[order], self.templates.host[image][order])

    def _refine(self, scores: Scores, refiner: Refiner, limit: int) -> List:
        """Each round doubles the shortlists of the images in which the one before found a new object."""
        commands, room, count = self.commands, self.room, len(scores.plans)
        engine = self.library.engine(Lattice.of_one_window(refiner.proposals.descriptor), *self.kind.engine_pixels)
        stage = SecondStage(commands, self.library, self.kernels, engine, self.images, refiner)
        self.hit_totals, self.hits_per_candidate = scores.grade(), room.hits_per_candidate
        first_lengths = np.array([refiner.proposals.first_candidates(plan) for plan in scores.plans])
        all_lengths = np.minimum(first_lengths << np.arange(room.rounds)[:, None], scores.sizes + 1)
        items = commands.scratch("shortlist", (count, int(all_lengths.max())), sources.struct("Candidate"))
        candidates = List(items, commands.counters(count))
        pixels = sum(math.prod(plan.image_size) for plan in scores.plans)
        most_slots = max(count * room.candidates, pixels // _PIXELS_PER_CANDIDATE)

        for done, lengths in pairwise([np.zeros(count, np.int64), *all_lengths]):
            quotas = np.minimum(lengths * self.hits_per_candidate, scores.sizes)
            room_for_hits = commands.scratch("hits", (count, max(int(quotas.max()), 1)), sources.struct("Hit"))
            hits = scores.list_hits(room_for_hits, quotas, self.rounds[-1].goes_on if self.rounds else None)
            contest = Contest(
                commands, self.library, self.images, self.kinds, self.placer.place(hits), self.query.shortlist_rules
            )
            slots = int(np.clip((lengths - done).sum(), 1, most_slots))
            shortlist = Shortlist(candidates, commands.scratch("slot places", (slots,), np.int32), commands.counters(1))
            contest.gather_shortlist(shortlist, done, lengths)
            stage.write(shortlist, limit)
            self.rounds.append(_Round(hits, contest.listed, lengths, shortlist, self._goes_on(candidates, lengths)))
        return candidates

    def _goes_on(self, shortlists: List, lengths: np.ndarray) -> Buffer:
        goes_on = self.commands.counters(len(lengths))
        self.kernels.launch(
            self.commands,
            "find_new_objects",
            shortlists.grid(WIDE_WARPS),
            goes_on=goes_on,
            shortlist=shortlists.items,
            counts=shortlists.counts,
            capacity=shortlists.capacity,
            lengths=self.commands.table(lengths.astype(np.int32)),
            kinds=self.kinds,
        )
        return goes_on

    def _had_room(self) -> bool:
        had_candidates = self._had_rounds() if self.rounds else self._holds_all(self.candidates)
        return self._fits("boxes", int(self.box_counts.host.max()), self.scores.shape[1]) and had_candidates

    def _had_rounds(self) -> bool:
        room, wanted = self.room, True
        for hits, survivors, lengths, shortlist, goes_on in self.rounds:
            if (wanted & (survivors.host < lengths) & (hits.counts.host < self.hit_totals.host)).any():
                room.grow("hits_per_candidate", self.hits_per_candidate)
                return False
            if (slots := int(shortlist.slots_needed.host[0])) > shortlist.slot_places.shape[0]:
                room.grow("candidates", groups(slots, len(lengths)))
                return False
            wanted = goes_on.host
        if goes_on.host.any():
            room.rounds = max(room.rounds, len(self.rounds) + 1)
            return False
        return True
