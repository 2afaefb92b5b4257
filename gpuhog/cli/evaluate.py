"""`gpuhog evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from gpuhog import charts, evaluation
from gpuhog.cli import options
from gpuhog.cli.datasets import read_and_report
from gpuhog.cli.progress import Bars
from gpuhog.detection import Detector
from gpuhog.detection.settings import threshold_in_words
from gpuhog.evaluation.backgrounds import WANTED_RATE
from gpuhog.io.annotations import as_images, labels_of
from gpuhog.io.inputs import Input
from gpuhog.io.outputs import refuse_inputs

_COLUMNS = {
    "AP": "ap",
    "AP50": "ap50",
    "AP75": "ap75",
    "miss rate": "log_average_miss_rate",
    "precision": "precision",
    "recall": "recall",
    "IoU": "iou",
}


@click.command()
@click.argument("annotations", type=click.Path(path_type=Path))
@click.option("--label", metavar="NAME", help="The boxes to compare with.  [default: those of the model's labels]")
@options.dataset_options
@options.detector_options
@click.option("--plot", type=options.PICTURE, help="Save a picture of precision against recall.")
@options.json_option
@options.overwrite_option
@options.device_options
def evaluate(
    annotations: Path,
    model: str,
    label: str | None,
    images: Path | None,
    split: str | None,
    backgrounds: Path | None,
    plot: Path | None,
    as_json: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Measure a model against ANNOTATIONS (COCO, VOC, YOLO, CSV, CVAT, LabelMe or dlib)."""
    detector = Detector.load(model)
    with options.usage_errors():
        detector = options.configured(detector, **settings)
    options.check_new(overwrite, plot)
    if plot:
        charts.require()
    examples = read_and_report(annotations, images, split, "evaluate")
    read = [*(each.image for each in examples), *as_images(backgrounds)]
    refuse_inputs([plot] if plot else [], [Input(each, None) for each in read])
    with Bars() as bars:
        result = evaluation.evaluate(examples, detector, label=label, backgrounds=backgrounds, progress=bars)
    click.echo(json.dumps(result.to_dict()) if as_json else _table(result))
    others = set(labels_of(examples)) - set(result.labels)
    if others and not (label or detector.settings.labels):
        click.echo(f"Not evaluated, since the model does not find them: {', '.join(sorted(others))}.", err=True)
    if plot:
        result.plot(plot)


def _table(result: evaluation.Evaluation) -> str:
    rows = [*result.labels.items(), *([("mean", result)] if len(result.labels) > 1 else [])]
    width = max(len(name) for name, _ in rows)
    lines = [f"{'':{width}}{'objects':>10}" + "".join(f"{title:>11}" for title in _COLUMNS)]
    for name, figures in rows:
        values = "".join(f"{getattr(figures, field):11.3f}" for field in _COLUMNS.values())
        lines.append(f"{name:{width}}{figures.objects:10}{values}")
    threshold = threshold_in_words(result.threshold)
    lines.append(f"{result.images} images. Precision, recall and IoU are at the threshold, {threshold}.")
    lines.append(f"For the best F1, use --threshold {result.best_threshold}.")
    if len(result.labels) > 1:
        each = ",".join(f"{label}={figures.best_threshold}" for label, figures in result.labels.items())
        lines.append(f'For the best of each label, use --threshold "{each}".')
    if empty := result.backgrounds:
        lines.append(
            f"{empty.per_megapixel:.2f} false boxes per megapixel in {empty.megapixels:.1f} megapixels of backgrounds. "
            f"For {WANTED_RATE:g}, use --threshold {empty.suggested_threshold:g}."
        )
    return "\n".join(lines)
