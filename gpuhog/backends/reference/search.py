"""The order of the steps from hits to final boxes, which the other back ends keep too."""

from functools import partial

from gpuhog.backends.common.steps import has_new_object, in_rounds, place, second_look, select, shortlist
from gpuhog.backends.protocol import Backend, Hits, Job
from gpuhog.backends.query import Candidates, Found, Query


def boxes_of_hits(backend: Backend, job: Job, hits: Hits, query: Query) -> Found:
    """The job's image is in the form that the descriptor takes."""
    found = place(job.plan, hits, query)
    if query.refiner:
        found = refine(backend, job, found, query)
    return select(found, query, job.plan.image_size)


def refine(backend: Backend, job: Job, found: Candidates, query: Query) -> Candidates:
    refiner = query.refiner
    assert refiner
    waiting = shortlist(found, query, refiner.proposals.size_prior)

    def look(part: slice) -> Candidates:
        return second_look(backend, job.image, waiting.take(part), refiner)

    return in_rounds(look, refiner.proposals.first_candidates(job.plan), partial(has_new_object, query=query))
