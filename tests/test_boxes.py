import numpy as np
import pytest

from gpuhog.boxes import overlaps, suppress


def test_overlap_is_the_covered_share_of_the_smaller_box():
    boxes = np.float32([[0, 0, 10, 10], [2, 2, 4, 4], [5, 0, 25, 10], [10, 10, 20, 20]])
    assert overlaps(boxes[:1], boxes).tolist() == [[1, 1, 0.5, 0]]


@pytest.mark.parametrize("scores", [[2, 1], [1, 2]])
def test_a_box_inside_another_is_the_same_object(scores):
    boxes = np.float32([[0, 0, 100, 200], [30, 100, 60, 160]])
    assert suppress(boxes, np.float32(scores), 0.5).tolist() == [np.argmax(scores)]


@pytest.mark.parametrize("count", [0, 1, 40, 3000])
@pytest.mark.parametrize("overlap", [0, 0.5, 0.9, 1])
def test_equals_plain_greedy_suppression(count, overlap):
    random = np.random.default_rng(count)
    corners = random.uniform(0, 900, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 60, (count, 2))]).astype(np.float32)
    scores = random.integers(0, 200, count).astype(np.float32)
    clashes, expected = overlaps(boxes, boxes) > overlap, []
    for n in sorted(range(count), key=lambda n: -scores[n]):
        if not clashes[n, expected].any():
            expected.append(n)
    assert suppress(boxes, scores, overlap).tolist() == expected
