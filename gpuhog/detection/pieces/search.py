"""The order of the steps. Pixels are read in pieces, and whatever chooses among boxes sees them all."""

import tempfile
from functools import partial

import numpy as np

from gpuhog.backends import Backend, Hits, Job
from gpuhog.backends.common import steps
from gpuhog.detection.model import Model
from gpuhog.detection.pieces import copies, values
from gpuhog.detection.pieces.contest import Contest
from gpuhog.detection.pieces.second_stage import SecondStage, reductions_needed
from gpuhog.detection.pieces.team import Team
from gpuhog.detection.results import Detections
from gpuhog.detection.search import Search
from gpuhog.geometry import Plan, pieces
from gpuhog.io.frames import Frame
from gpuhog.io.rasters import Raster

PIECE_SIDE = 3072
"""In pixels of one byte a channel. Neighbours describe the same window's width twice, which costs under a tenth."""


def detect_in_frame(model: Model, frame: Frame, team: Team) -> Detections:
    assert frame.raster
    return detect_in_pieces(model, frame.raster(model.bands), team, is_picture=True)


def detect_in_pieces(model: Model, raster: Raster, team: Team, is_picture: bool = False) -> Detections:
    """A picture's second or fourth channel is alpha, as a file's is."""
    plan, query, descriptor = model.plan_for_pieces(raster.size), model.query, model.hog.descriptor
    if model.mask:
        model.mask.check_fits(raster.size)
    image = values.prepared(raster, model.preprocessor, is_picture and not model.bands, team)
    side = PIECE_SIDE if descriptor.takes_bytes else PIECE_SIDE // 2
    every_piece, windows = list(pieces.cut(plan, side)), 0

    with tempfile.TemporaryFile(prefix="gpuhog-") as file:
        contest = Contest(plan, query, team.host, file)

        def scan(sources: dict[int, Raster], some: list[Plan]) -> int:
            """Their hits enter the contest. Returns how many windows they had."""
            windows = 0
            for entries, count in team.map_on_devices("scanning", partial(_scan, model, plan, sources, contest), some):
                contest.add(entries)
                windows += count
            return windows

        if plan.chain:
            for number, level in enumerate(copies.chain_levels(image, plan, team)):
                scan({1: level}, [piece for piece in every_piece if piece.scans["level"][0] == number])
        else:
            reductions = copies.reductions(image, {*plan.reductions, *reductions_needed(plan, query)}, descriptor, team)
            windows = scan(reductions, every_piece)
        if refiner := query.refiner:
            stage = SecondStage(plan, query, refiner, reductions, side, team)
            found = stage.refine(contest, refiner.proposals.first_candidates(plan, windows))
        else:
            found = steps.place(plan, contest.survivors(), query)
    return Search(model, team.host).detections(steps.select(found, query, raster.size), raster.size)


def _scan(
    model: Model, whole: Plan, sources: dict[int, Raster], contest: Contest, piece: Plan, backend: Backend
) -> tuple[np.ndarray, int]:
    """A piece's entries for the contest, and how many windows it has."""
    piece = model.mask.cut(piece, model.boxes) if model.mask else piece
    if not piece.window_count:
        return contest.entries(Hits.joined([])), 0
    rows, columns = pieces.lines_read(piece, 0), pieces.lines_read(piece, 1)
    plan = pieces.within(piece, rows, columns)
    if not plan.lattice.saves_work:
        plan = plan.only(np.arange(plan.window_count))
    job = Job(sources[piece.reductions[0]].take(rows, columns), plan)
    [hits] = Search(model, backend).hits([job], model.query.scan_threshold)
    if not model.query.refiner:
        hits = hits.take(hits.scores >= model.thresholds[hits.templates])
    hits = hits._replace(windows=pieces.numbers_in_whole(whole, piece, hits.windows))
    return contest.entries(hits), piece.window_count
