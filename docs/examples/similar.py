"""Index views of a few photos, and find those that are like one more view: python docs/examples/similar.py"""

import tempfile
from pathlib import Path

import skimage.data
from PIL import Image

import gpuhog


def main() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("astronaut", "camera", "chelsea", "coffee", "coins", "rocket"):
            Path(folder, name).mkdir()
            for degrees in range(-12, 13, 6):
                Image.fromarray(getattr(skimage.data, name)()).rotate(degrees).save(
                    Path(folder, name, f"{degrees}.jpg")
                )
        index = gpuhog.Index()
        index.add(folder)
        print(f"{index}; mean AP {index.evaluate().mean_ap:.2f}")

        query = skimage.data.chelsea()[10:-10, 20:] // 2
        matches = index.search(query, k=7, rerank=True)
        matches.draw(query).save("similar.png")
    return [Path(source).parent.name for source in matches.sources]


if __name__ == "__main__":
    print(main())
