"""Counts the people who cross a line in a clip, and writes the clip again with a number on each person.

python counting.py CLIP X1 Y1 X2 Y2 [--frame-step N] [--heights LEAST MOST] [--mask PICTURE] [--output VIDEO]
"""

import argparse
from itertools import tee

import supervision as sv
from trackers import ByteTrackTracker

import gpuhog

SETTLING_SECONDS = 0.08
"""How long a person must stay on the far side of the line. A box that merely trembles across it does not count."""


def count_crossings(
    clip: str,
    line: tuple[int, int, int, int],
    frame_step: int = 1,
    heights: tuple[float, float] = (60, 200),
    mask: str | None = None,
    output: str = "counted.mp4",
) -> tuple[int, int]:
    """How many people crossed the line (x1, y1, x2, y2) each way. `heights` is the range of theirs, in pixels."""
    video = sv.VideoInfo.from_video_path(clip)
    video.fps /= frame_step

    # The threshold is low on purpose. Weak boxes start no track, but they carry one through a poor view of its person.
    least, most = heights
    detector = gpuhog.Detector.load("pedestrian", threshold=-0.55, min_size=least, max_size=most, mask=mask)
    tracker = ByteTrackTracker(frame_rate=video.fps, track_activation_threshold=0.5, high_conf_det_threshold=0.45)
    settling_frames = max(round(SETTLING_SECONDS * video.fps), 1)
    zone = sv.LineZone(sv.Point(*line[:2]), sv.Point(*line[2:]), [sv.Position.CENTER], settling_frames)

    boxes = sv.BoxAnnotator(color_lookup=sv.ColorLookup.TRACK)
    numbers = sv.LabelAnnotator(color_lookup=sv.ColorLookup.TRACK, text_padding=3)
    totals = sv.LineZoneAnnotator()
    frames, frames_to_search = tee(gpuhog.read_frames(clip, frame_step))
    with sv.VideoSink(output, video) as sink:
        for frame, found in zip(frames, detector.detect_many(frames_to_search), strict=True):
            people = tracker.update(found.to_supervision())
            people = people[people.tracker_id >= 0]  # the others have no confirmed track yet
            zone.trigger(people)

            picture = frame[..., ::-1].copy()  # supervision draws and writes BGR
            picture = boxes.annotate(picture, people)
            picture = numbers.annotate(picture, people, [f"#{number}" for number in people.tracker_id])
            sink.write_frame(totals.annotate(picture, zone))
    return zone.in_count, zone.out_count


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clip")
    parser.add_argument("line", type=int, nargs=4, help="X1 Y1 X2 Y2, in pixels")
    parser.add_argument("--frame-step", type=int, default=1)
    parser.add_argument("--heights", type=float, nargs=2, default=(60, 200))
    parser.add_argument("--mask")
    parser.add_argument("--output", default="counted.mp4")
    print("In: {}. Out: {}.".format(*count_crossings(**vars(parser.parse_args(arguments)))))


if __name__ == "__main__":
    main()
