"""`gpuhog search`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np

from gpuhog.backends import check_device
from gpuhog.batch.summary import passed_over_sentence
from gpuhog.cli import options
from gpuhog.cli.messages import with_flags
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.io import atomic, images
from gpuhog.io.inputs import Input, list_inputs
from gpuhog.io.outputs import refuse_inputs
from gpuhog.retrieval import Index
from gpuhog.retrieval.matches import Matches, contact_sheet, name_of


@click.command()
@click.argument("index_file", metavar="INDEX", type=options.FILE)
@click.argument("queries", nargs=-1, metavar="IMAGE...")
@click.option("-k", type=click.IntRange(min=1), help="How many matches.  [default: 10, or all within --max-distance]")
@click.option("--max-distance", type=click.FloatRange(min=0), metavar="D", help="The largest distance to report.")
@click.option(
    "--rerank", is_flag=True, help="Favour matches that are linked to the query through their own neighbours."
)
@click.option("--sheet", type=options.PICTURE, help="Save a picture of each query and its matches, 600 at most.")
@click.option(
    "--distances",
    type=options.FILE,
    help="Save each image's distance from one query and its name, nearest first, separated by a tab.",
)
@click.option("--evaluate", is_flag=True, help="Measure an index with a folder for each class, instead of searching.")
@options.range_option
@options.json_option
@options.overwrite_option
@options.device_options
def search(
    index_file: Path,
    queries: tuple[str, ...],
    k: int | None,
    max_distance: float | None,
    rerank: bool,
    sheet: Path | None,
    distances: Path | None,
    evaluate: bool,
    value_range: ValueRange | None,
    as_json: bool,
    overwrite: bool,
    device: str,
    threads: int | None,
) -> None:
    """Find the images in INDEX that are most like each IMAGE. The exit status is 3 if some could not be read."""
    with options.usage_errors():
        check_device(device, threads)
        checked_range(value_range)
        if evaluate == bool(queries) or (evaluate and (sheet or distances or k or value_range)):
            raise ValueError("give images to search for, or else --evaluate with only --max-distance and --rerank")
    index = Index.load(index_file, device, threads, value_range=value_range)
    if evaluate:
        _evaluate(index, max_distance, rerank, as_json)
        return
    listing = list_inputs(queries)
    if outputs := [path for path in (sheet, distances) if path]:
        refuse_inputs(outputs, [*listing.files, *(Input(name, None) for name in [str(index_file), *index.sources])])
        options.check_new(overwrite, *outputs)

    records = index.describe(listing)
    if distances and len(records) > 1:
        raise click.UsageError(f"--distances takes one query, and these are {len(records):,} images")
    good = [record for record in records if "error" not in record]
    vectors = np.reshape([record.pop("vector") for record in good], (-1, index.store.signature.length))
    found = index.search_vectors(vectors, k, max_distance, rerank)
    answers = iter(found)
    for record in records:
        if "error" in record:
            click.echo(f"{name_of(record)}: {with_flags(record['error'])}", err=True)
        if as_json:
            click.echo(json.dumps(record if "error" in record else record | {"matches": next(answers).to_list()}))
        elif "error" not in record:
            click.echo(_table(name_of(record), next(answers)))
    usual = "Nine in ten distances between this index's images lie from {:.3g} to {:.3g}.".format(
        *index.usual_distances()
    )
    if len(index) > 1:
        click.echo(usual, err=as_json)
    if listing.passed_over:
        click.echo(passed_over_sentence(listing.passed_over), err=True)
    if sheet and good:
        entries = [record | {"path": record["source"]} for record in good]
        images.write(sheet, contact_sheet(list(zip(entries, found, strict=True))))
    if distances and good:
        [every] = index.search_vectors(vectors[:1], len(index))
        lines = (
            f"{length:.7g}\t{name_of(entry)}\n" for length, entry in zip(every.distances, every.entries, strict=True)
        )
        atomic.write_bytes(distances, "".join(lines).encode())
    sys.exit(SOME_FAILED if len(good) < len(records) else 0)


def _table(query: str, found: Matches) -> str:
    rows = enumerate(zip(found.distances, found.entries, strict=True), 1)
    lines = [f"{rank:6}  {length:9.4f}  {name_of(entry)}" for rank, (length, entry) in rows]
    return "\n".join([query, *(["  rank   distance  image", *lines] if lines else ["  no image is that near"]), ""])


def _evaluate(index: Index, max_distance: float | None, rerank: bool, as_json: bool) -> None:
    with Bars() as bars:
        quality = index.evaluate(max_distance, rerank, progress=bars)
    click.echo(
        json.dumps(asdict(quality))
        if as_json
        else f"Mean AP {quality.mean_ap:.3f}, over {quality.queries:,} queries in {quality.classes:,} classes.\n"
        f"Within a distance of {quality.threshold:g}: precision {quality.precision:.3f}, recall {quality.recall:.3f}.\n"
        f"The suggested threshold, which balances them, is {quality.suggested_threshold:g}."
    )
