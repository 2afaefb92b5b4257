"""Stand-ins for dlib's rectangles and points, for where dlib is not installed."""

from dataclasses import dataclass
from operator import index


@dataclass(repr=False)
class point:
    x: int
    y: int

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self}"

    def __str__(self) -> str:
        return f"({self.x}, {self.y})"


class rectangle:
    """Both ends belong to it, so it is `right - left + 1` pixels wide. By default it is empty."""

    def __init__(self, left: int = 0, top: int = 0, right: int = -1, bottom: int = -1) -> None:
        self._edges = index(left), index(top), index(right), index(bottom)

    def left(self) -> int:
        return self._edges[0]

    def top(self) -> int:
        return self._edges[1]

    def right(self) -> int:
        return self._edges[2]

    def bottom(self) -> int:
        return self._edges[3]

    def is_empty(self) -> bool:
        return self.right() < self.left() or self.bottom() < self.top()

    def width(self) -> int:
        return 0 if self.is_empty() else self.right() - self.left() + 1

    def height(self) -> int:
        return 0 if self.is_empty() else self.bottom() - self.top() + 1

    def area(self) -> int:
        return self.width() * self.height()

    def center(self) -> point:
        """Halves are rounded up."""
        return point((self.left() + self.right() + 1) // 2, (self.top() + self.bottom() + 1) // 2)

    def dcenter(self) -> point:
        """The same as `center`, since dlib's Python interface rounds this one too."""
        return self.center()

    def tl_corner(self) -> point:
        return point(self.left(), self.top())

    def tr_corner(self) -> point:
        return point(self.right(), self.top())

    def bl_corner(self) -> point:
        return point(self.left(), self.bottom())

    def br_corner(self) -> point:
        return point(self.right(), self.bottom())

    def contains(self, other: "rectangle | point | int", y: int | None = None) -> bool:
        """Whether it holds a rectangle, a point, or the point at `(other, y)`."""
        if isinstance(other, rectangle):
            return other + self == self
        place = other if isinstance(other, point) else point(index(other), index(y))  # type: ignore[arg-type]
        return self.left() <= place.x <= self.right() and self.top() <= place.y <= self.bottom()

    def intersect(self, other: "rectangle") -> "rectangle":
        left, top = max(self.left(), other.left()), max(self.top(), other.top())
        return rectangle(left, top, min(self.right(), other.right()), min(self.bottom(), other.bottom()))

    def __add__(self, other: "rectangle | point") -> "rectangle":
        """The smallest rectangle round both."""
        if isinstance(other, point):
            other = rectangle(other.x, other.y, other.x, other.y)
        if self.is_empty() or other.is_empty():
            return self if other.is_empty() else other
        left, top = min(self.left(), other.left()), min(self.top(), other.top())
        return rectangle(left, top, max(self.right(), other.right()), max(self.bottom(), other.bottom()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, rectangle) and self._edges == other._edges

    def __repr__(self) -> str:
        return f"rectangle({','.join(map(str, self._edges))})"

    def __str__(self) -> str:
        return f"[{self.tl_corner()} {self.br_corner()}]"


class rectangles(list[rectangle]):
    def __repr__(self) -> str:
        return f"rectangles[{', '.join(map(str, self))}]"
