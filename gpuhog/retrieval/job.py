"""Making an index file, or adding to one."""

from pathlib import Path
from typing import Any

from gpuhog.batch.summary import Summary
from gpuhog.features.pixels import ValueRange
from gpuhog.io import claims, outputs
from gpuhog.io.inputs import list_inputs
from gpuhog.retrieval.index import Index
from gpuhog.retrieval.signature import DEFAULT_PRESET, PRESETS


def index_files(
    inputs: Any,
    output: Path,
    *,
    preset: str | None = None,
    add: bool = False,
    overwrite: bool = False,
    value_range: ValueRange | None = None,
    device: str = "auto",
    threads: int | None = None,
    **options: Any,
) -> tuple[Summary, int]:
    """What `gpuhog index` does, and how many images the file then holds. `options` are those of `Index.add`."""
    listing = list_inputs(inputs)
    outputs.refuse_inputs([output], listing.files)
    outputs.make_parent(output)
    with claims.claimed(output, wait=add):  # before it is known whether there is a file to add to
        if add and output.exists():
            index = Index.load(output, device, threads, value_range=value_range)
            signature = index.store.signature
            if preset and signature != PRESETS[preset].with_range(signature.hog.value_range):
                raise ValueError(f"{output} has another descriptor than {preset}: leave `preset` out")
        else:
            if not overwrite:
                outputs.refuse_existing(output, "add to it with add=True, or replace it with overwrite=True")
            index = Index(preset or DEFAULT_PRESET, device, threads, value_range=value_range)
            index.store.adopt(output)
        return index.add(listing, save_to=output, **options), len(index)
