"""One batch from pixels to hits or to final boxes: an upload, a fixed run of launches, a download and a wait.

A batch is written down once for its sizes and model, and then run for any images like them. Lists have a capacity.
If one overflows, the counts that come back say how much room the batch needs, and it is written down again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands, Program
from gpuhog.backends.cuda.device import Lane
from gpuhog.backends.cuda.images import Images, Stack
from gpuhog.backends.cuda.kinds import Kind
from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.pinned import home_of
from gpuhog.backends.cuda.runtime import DeviceArray
from gpuhog.backends.cuda.second_stage import SecondStage
from gpuhog.backends.cuda.tables import groups, starts
from gpuhog.backends.cuda.transfers import in_memory_order
from gpuhog.backends.protocol import Hits, Job, float32_ceiling
from gpuhog.backends.query import DISTINCT, Found, Layer, Query, Refiner
from gpuhog.geometry import Lattice, Plan

_WINDOWS_PER_HIT = 16
"""In crowded street photos, up to one window in 25 passes the gate of `person`."""

_MOST_HITS = 1 << 30


@dataclass
class Room:
    """The places that each image has had use for in the lists of one model. They only grow."""

    hits: int = 0  # at first, a share of the windows
    candidates: int = 256  # on average, since a batch's images share the shortlist
    boxes: int = 128

    def grow(self, name: str, needed: int) -> None:
        """With some to spare, or a stream of ever fuller images would run every batch twice."""
        setattr(self, name, max(getattr(self, name), 1 << needed.bit_length()))


class Batch:
    """The part that is common to scans and searches: from pixels to the lists of hits."""

    program: Program

    def __init__(self, library: Library, jobs: Sequence[Job], kind: Kind, room: Room, all_reductions: bool) -> None:
        self.library, self.kind, self.room = library, kind, room
        self.commands = commands = Commands(library.runtime)
        self.plans = [job.plan for job in jobs]
        self.copies = [self._copy(job.image, n) for n, job in enumerate(jobs)]
        stacks = [Stack(job.plan, 1, job.image.shape[2]) for job in jobs]
        self.images = Images.listed(commands, stacks, kind.dtype, all_reductions)
        self.checks = kind.read(commands, self.images)
        self.hit_counts = commands.counters(len(jobs))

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

    def _hit_capacity(self, templates: Layer, threshold: float) -> int:
        scores = max(plan.window_count for plan in self.plans) * len(templates)
        expected = scores if threshold == -np.inf else scores // _WINDOWS_PER_HIT + THREADS
        return max(min(scores, max(expected, self.room.hits), _MOST_HITS), 1)

    def _scan(self, templates: Layer, threshold: float, hits: Buffer, limit: int) -> None:
        self.hits, engine = hits, self.library.engine(self.kind.lattice, *self.kind.engine_pixels)
        arguments = {"hits": hits, "hit_counts": self.hit_counts, "capacity": hits.shape[1]}
        arguments |= {"templates": len(templates), "threshold": float32_ceiling(threshold)}
        for piece in engine.pieces(self.commands, self.images, limit):
            engine.score(self.commands, piece, **arguments, **self.library.templates(engine, templates))

    def _had_room(self) -> bool:
        most = int(self.hit_counts.host.view(np.uint32).max())
        if most > _MOST_HITS:
            raise ValueError(f"{most:,} hits in one image are past the limit of {_MOST_HITS:,}: raise the threshold")
        return self._fits("hits", most, self.hits.shape[1])

    def _fits(self, name: str, needed: int, capacity: int) -> bool:
        if needed > capacity:
            self.room.grow(name, needed)
        return needed <= capacity


class ScanBatch(Batch):
    def __init__(
        self, library: Library, jobs: Sequence[Job], kind: Kind, room: Room, limit: int, goal: tuple[Layer, float]
    ) -> None:
        super().__init__(library, jobs, kind, room, all_reductions=False)
        hits = self.commands.output((len(jobs), self._hit_capacity(*goal)), sources.struct("Hit"))
        self._scan(*goal, hits, limit)

    def results(self) -> list[Hits | ValueError]:
        results: list[Hits | ValueError] = []
        for hits, count, error in zip(self.hits.host, self.hit_counts.host, self.faults, strict=True):
            found = hits[:count]
            found = found[np.lexsort([found["model"], found["window"]])]
            windows, templates = found["window"].astype(np.int64), found["model"].astype(np.int64)
            results.append(error or Hits(windows, templates, found["score"].copy()))
        return results


class SearchBatch(Batch):
    def __init__(self, library: Library, jobs: Sequence[Job], kind: Kind, room: Room, limit: int, query: Query) -> None:
        super().__init__(library, jobs, kind, room, all_reductions=query.refiner is not None)
        commands, self.query = self.commands, query
        self.kernels = library.search_kernels(1 if kind.channels == 1 else 3)
        lists = len(jobs), self._hit_capacity(query.templates, query.scan_threshold)
        self._scan(query.templates, query.scan_threshold, commands.scratch("hits", lists, sources.struct("Hit")), limit)

        self.contest = {name: commands.scratch(name, lists, sources.struct("Key")) for name in ("keys", "kept")}
        self.contest["kinds"] = commands.table(query.kinds)
        self.listed, self.listed_capacity = commands.counters(1), 0
        candidates, spans = self._place()
        if query.refiner:
            candidates, spans = self._refine(candidates, spans, query.refiner, limit)
        self._select(candidates, spans)

    def results(self) -> list[Found | ValueError]:
        boxes, scores, templates = self.boxes.host, self.scores.host, self.templates.host
        counts, faults = self.box_counts.host.tolist(), self.faults
        return [
            faults[n] or Found(boxes[n, :count].copy(), scores[n, :count].copy(), templates[n, :count].copy())
            for n, count in enumerate(counts)
        ]

    def _place(self) -> tuple[Buffer, Buffer]:
        commands, query, (count, capacity) = self.commands, self.query, self.hits.shape
        distinct = list(dict.fromkeys(self.plans))
        first_rows = dict(zip(distinct, starts(np.array([len(plan.scans) for plan in distinct])), strict=True))
        plans = np.array([(first_rows[plan], len(plan.scans)) for plan in self.plans], sources.struct("Span"))
        candidates = commands.scratch("candidates", self.hits.shape, sources.struct("Candidate"))
        spans = commands.scratch("spans", (count,), sources.struct("Span"))
        self.kernels.launch(
            commands,
            "place_hits",
            count * groups(capacity, THREADS),
            candidates=candidates,
            spans=spans,
            hits=self.hits,
            hit_counts=self.hit_counts,
            capacity=capacity,
            images=self.images.table,
            plans=commands.table(plans),
            placements=commands.table(_placements(distinct)),
            stride_y=self.kind.lattice.stride[0],
            stride_x=self.kind.lattice.stride[1],
            inner=commands.table(np.hstack([query.regions, query.boxes])),
            levels=commands.table(query.levels),
            edges=commands.table(np.concatenate([_edges(plan) for plan in distinct])),
            chained=self.kind.lattice.chained,
            templates=len(query.templates),
        )
        return candidates, spans

    def _refine(self, candidates: Buffer, spans: Buffer, refiner: Refiner, limit: int) -> tuple[Buffer, Buffer]:
        commands, count = self.commands, len(self.plans)
        most = np.minimum([refiner.most_candidates(plan) for plan in self.plans], self.hits.shape[1]).astype(np.int32)
        self.listed_capacity = min(int(most.sum()), count * self.room.candidates)
        shortlist = commands.scratch("shortlist", (self.listed_capacity,), sources.struct("Candidate"))
        short_spans = commands.scratch("short spans", (count,), sources.struct("Span"))
        self.kernels.launch(
            commands,
            "shortlist_candidates",
            count,
            shortlist=shortlist,
            short_spans=short_spans,
            listed=self.listed,
            capacity=self.listed_capacity,
            candidates=candidates,
            spans=spans,
            size_prior=float(refiner.size_prior),
            limit=DISTINCT,
            most=commands.table(most),
            **self.contest,
        )
        engine = self.library.engine(Lattice.of_one_window(refiner.descriptor), *self.kind.engine_pixels)
        stage = SecondStage(commands, self.library, self.kernels, engine, self.images, refiner)
        stage.write(shortlist, self.listed, limit)
        return shortlist, short_spans

    def _select(self, candidates: Buffer, spans: Buffer) -> None:
        commands, query, count = self.commands, self.query, len(self.plans)
        lists = count, min(self.room.boxes, self.hits.shape[1])
        self.box_counts, self.boxes = commands.counters(count), commands.output((*lists, 4), np.float32)
        self.scores, self.templates = commands.output(lists, np.float32), commands.output(lists, np.int32)
        limits: dict[str, Any]
        if query.dlib_overlaps:
            enclosing, smaller = query.dlib_overlaps
            kernel, limits = "select_dlib_boxes", {"limit": smaller, "enclosing_limit": enclosing}
        else:
            kernel, limits = "select_boxes", {"limit": query.overlap, "images": self.images.table, "votes": query.votes}
        self.kernels.launch(
            commands,
            kernel,
            count,
            boxes=self.boxes,
            scores=self.scores,
            models=self.templates,
            box_counts=self.box_counts,
            capacity=lists[1],
            candidates=candidates,
            spans=spans,
            size_prior=query.prefer_larger,
            threshold=float32_ceiling(query.threshold),
            **limits,
            **self.contest,
        )

    def _had_room(self) -> bool:
        count = len(self.plans)
        listed_fit = self.listed.host[0] <= self.listed_capacity
        if not listed_fit:
            self.room.grow("candidates", groups(int(self.listed.host[0]), count))
        boxes_fit = self._fits("boxes", int(self.box_counts.host.max()), self.scores.shape[1])
        return super()._had_room() and listed_fit and boxes_fit


def _placements(plans: Sequence[Plan]) -> np.ndarray:
    scans = np.concatenate([plan.scans for plan in plans])
    heights, widths = np.concatenate([plan.level_sizes[plan.scans["level"]] for plan in plans]).T
    columns = {name: scans[name] for name in ("first_window", "columns", "y", "x", "level")}
    first_edges = np.repeat(
        starts(np.array([len(_edges(plan)) for plan in plans])), [len(plan.scans) for plan in plans]
    )
    columns["row_edges"] = first_edges + scans["row_taps"] // plans[0].lattice.stride[0]
    columns["column_edges"] = first_edges + scans["column_taps"] // plans[0].lattice.stride[1]
    return sources.table("Placement", columns | {"level_height": heights, "level_width": widths})


def _edges(plan: Plan) -> np.ndarray:
    """A kernel needs a table even if it does not read it."""
    return plan.chain.edges if plan.chain and len(plan.scans) else np.zeros((1, 4), np.int32)
