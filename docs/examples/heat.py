"""Where is the face, and where the cat? python docs/examples/heat.py [microsoft/resnet-50]"""

import sys

import skimage.data
from PIL import Image

import gpuhog


def main(network: str | None = None) -> tuple[float, float]:
    photo = Image.fromarray(skimage.data.astronaut())
    photo.paste(Image.fromarray(skimage.data.chelsea()).resize((210, 140)), (290, 350))
    result = gpuhog.heatmap(photo, gpuhog.ImageNetScorer(network, "cats") if network else "face")
    result.draw().save("heat.png")
    return result.peak


if __name__ == "__main__":
    print(f"The peak is at {main(*sys.argv[1:])}.")
