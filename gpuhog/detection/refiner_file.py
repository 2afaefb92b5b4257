"""How a second stage is stored. docs/development/formats.md describes the fields."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from gpuhog.backends.layers import Layer
from gpuhog.backends.refiners import OUTPUTS, BoxRegression, Convolution, Network, Proposals, Refiner
from gpuhog.errors import real_number, whole_number, whole_pair
from gpuhog.features import HOG
from gpuhog.features.stored import completed_hog, hog_data, hog_from_data
from gpuhog.geometry import Grid, Sweep

Check = Callable[[str, Any], Any]
finite = partial(real_number, above=-inf)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, not {value!r}")
    return value


def _factors(name: str, pair: Any) -> tuple[float, float]:
    down, across = (real_number(name, factor, above=0) for factor in pair)
    return down, across


def _patches(name: str, patches: Any) -> list[dict[str, Any]]:
    return [{"side": whole_number(name, each["side"]), "pools": flag(name, each["pools"])} for each in patches]


_FIELDS: dict[str, tuple[Check, Any]] = {
    "gate": (real_number, None),
    "scan_weight": (finite, 0.5),
    "context": (_factors, (1.0, 1.0)),
    "follows_box": (flag, False),
    "aligns": (flag, True),
    "regression_sees_units": (flag, False),
    "votes": (flag, False),
    "sees_place": (flag, False),
    "colour_grid": (partial(whole_pair, minimum=0), (0, 0)),
    "size_prior": (finite, 0.0),
    "least_candidates": (whole_number, 512),
    "windows_per_candidate": (whole_number, 128),
    "convolutions": (_patches, []),
    "usual_frame": (whole_pair, (1 << 30, 1 << 30)),
}
"""Each one's check, and its value in a file that omits it. Fingerprints depend on the order."""


def completed(description: dict[str, Any]) -> dict[str, Any]:
    fields = {name: check(name, description.get(name, default)) for name, (check, default) in _FIELDS.items()}
    return {"hog": completed_hog(description["hog"]), **fields}


def describe(refiner: Refiner) -> dict[str, Any]:
    """Without the format's defaults, as the fingerprints in stored jobs have it."""
    proposals = refiner.proposals
    given = vars(proposals) | {"votes": proposals.follows_box}
    if isinstance(refiner, Network):
        given |= vars(refiner) | {"aligns": bool(refiner.moves), "regression_sees_units": not refiner.moves}
        given["convolutions"] = [{"side": sweep.side, "pools": sweep.pools} for _, sweep in refiner.convolutions]
    hog = hog_data(HOG(proposals.descriptor))
    fields = completed(given | {"hog": hog})
    return {"hog": hog} | {name: fields[name] for name, (_, default) in _FIELDS.items() if fields[name] != default}


def layers(refiner: Refiner) -> dict[str, Layer]:
    if isinstance(refiner, BoxRegression):
        return {"regression": refiner.layer}
    is_score = np.arange(len(refiner.output)) % OUTPUTS == 4
    regression, hidden, scores = refiner.output.rows(~is_score), refiner.hidden, refiner.output.rows(is_score)
    if refiner.moves:  # undo `_of_format_1`
        regression, own = refiner.moves[0].layer, slice(len(regression), None)
        hidden, scores = hidden.rows(own), Layer(scores.weights[:, own], scores.biases)
    filters = {f"convolution{n}": each.filters for n, each in enumerate(refiner.convolutions)}
    return {"regression": regression, "hidden": hidden, "output": scores, **filters}


def read(description: dict[str, Any], arrays: dict[str, np.ndarray], templates: int) -> Refiner:
    fields, descriptor = completed(description), hog_from_data(description["hog"]).descriptor
    shared = "gate", "context", "size_prior", "least_candidates", "windows_per_candidate", "follows_box"
    proposals = Proposals(descriptor, *(fields[name] for name in shared))
    refiner: Refiner
    if "hidden.biases" in arrays:
        refiner = _network(proposals, fields, arrays, templates)
    else:
        refiner = BoxRegression(proposals, _layer(arrays, "regression", (4 * templates, descriptor.length)))
    as_read = completed(describe(refiner))
    if odd := [name for name in _FIELDS if as_read[name] != fields[name]]:
        raise ValueError(f"{odd[0]} cannot be {fields[odd[0]]} in this kind of second stage")
    return refiner


def _layer(arrays: dict[str, np.ndarray], name: str, shape: tuple[int, int] | None = None) -> Layer:
    weights = arrays[f"{name}.weights"].reshape(len(arrays[f"{name}.biases"]), -1)
    if shape and weights.shape != shape:
        raise ValueError(f"the layer {name!r} must be shaped {shape}")
    return Layer.checked(weights, arrays[f"{name}.biases"], weights.shape[1])


def _network(proposals: Proposals, fields: dict[str, Any], arrays: dict[str, np.ndarray], templates: int) -> Network:
    hidden = _layer(arrays, "hidden")
    scores = _layer(arrays, "output", (templates, len(hidden)))
    if fields["aligns"]:
        regression = _layer(arrays, "regression", (4 * templates, proposals.descriptor.length))
        return _of_format_1(BoxRegression(proposals, regression), hidden, scores, fields["scan_weight"])
    filters = [_layer(arrays, f"convolution{n}") for n in range(len(fields["convolutions"]))]
    shapes = [(each["side"], each["pools"], len(filters[n])) for n, each in enumerate(fields["convolutions"])]
    convolutions = tuple(map(Convolution, filters, Sweep.chain(Grid.of(proposals.descriptor), shapes)))
    output = _interleaved(_layer(arrays, "regression", (4 * templates, len(hidden))), scores)
    options = fields["scan_weight"], fields["sees_place"], fields["colour_grid"]
    return Network(proposals, convolutions, hidden, output, *options, usual_frame=fields["usual_frame"])


def _of_format_1(regression: BoxRegression, hidden: Layer, scores: Layer, scan_weight: float) -> Network:
    """Its units only score, and its offsets are linear in the features. So each offset gets a unit of its own.

    That gives relu(x + 1) - 1, which is x for any offset that `LARGEST_OFFSET` does not clip anyway.
    """
    linear, count = regression.layer, len(regression.layer)
    units = Layer(np.vstack([linear.weights, hidden.weights]), np.append(linear.biases + 1, hidden.biases))
    offsets = Layer(np.eye(count, len(units), dtype=np.float32), np.full(count, -1, np.float32))
    output = _interleaved(offsets, Layer(np.pad(scores.weights, [(0, 0), (count, 0)]), scores.biases))
    return Network(regression.proposals, (), units, output, scan_weight, False, (0, 0), regression.moves[:1])


def _interleaved(offsets: Layer, scores: Layer) -> Layer:
    """Each template's score follows its four offsets."""
    places = 4 * np.arange(1, len(scores) + 1)
    weights = np.insert(offsets.weights, places, scores.weights, axis=0)
    return Layer(weights, np.insert(offsets.biases, places, scores.biases))
