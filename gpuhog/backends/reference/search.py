"""The order of the steps from hits to final boxes, which the other back ends keep too."""

from gpuhog.backends.common.steps import has_new_object, place, second_look, select, shortlist
from gpuhog.backends.protocol import Backend, Hits, Job
from gpuhog.backends.query import Candidates, Found, Query


def boxes_of_hits(backend: Backend, job: Job, hits: Hits, query: Query) -> Found:
    """The job's image is in the form that the descriptor takes."""
    found = place(job.plan, hits, query)
    if query.refiner:
        found = refine(backend, job, found, query)
    return select(found, query, job.plan.image_size)


def refine(backend: Backend, job: Job, found: Candidates, query: Query) -> Candidates:
    """The second stage, for the best candidates. It takes twice as many for as long as new objects turn up."""
    assert query.refiner
    proposals = query.refiner.proposals
    waiting, length = shortlist(found, query, proposals.size_prior), proposals.first_candidates(job.plan)
    refined = waiting.take(slice(0))
    while True:
        some = waiting.take(slice(len(refined.scores), length))
        refined = refined.joined(second_look(backend, job.image, some, query.refiner))
        if len(waiting.scores) <= length or not has_new_object(refined, query):
            return refined
        length *= 2
