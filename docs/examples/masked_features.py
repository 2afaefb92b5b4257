"""HOG targets for masked-feature training: a network sees part of an image, and predicts the features of the rest."""

import skimage.data
import torch

import gpuhog

CELL, PATCH = 8, 16


def hog_targets(images: torch.Tensor) -> torch.Tensor:
    """Images shaped (N, 3, height, width) to (N, patches, 108): 9 bins for each channel of a patch's 2x2 cells.

    The patches come row by row, as a vision transformer's tokens do. The targets stay on the images' device.
    """
    count, channels, height, width = images.shape
    hog = gpuhog.HOG.skimage((height, width), 9, CELL, cells_per_block=1, block_norm="L2", per_channel=True)
    features = hog.describe(images, channel_axis=1)  # for each channel in turn, its cells row by row
    rows, columns, cells = height // PATCH, width // PATCH, PATCH // CELL
    by_patch = features.reshape(count, channels, rows, cells, columns, cells, 9).permute(0, 2, 4, 1, 3, 5, 6)
    return by_patch.reshape(count, rows * columns, -1)


def main(steps: int = 30) -> list[float]:
    torch.manual_seed(0)
    photos = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
    images = torch.stack([torch.tensor(photo[:224, :224]).permute(2, 0, 1) for photo in photos]) / 255
    targets = hog_targets(images)

    # A stand-in for a vision transformer: it too gives one output for each patch, from the patches round it.
    layers = torch.nn.Conv2d(3, 32, PATCH, stride=PATCH), torch.nn.GELU(), torch.nn.Conv2d(32, 108, 3, padding=1)
    network, losses = torch.nn.Sequential(*layers), []
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    for _ in range(steps):
        hidden = torch.rand(len(images), 224 // PATCH, 224 // PATCH) < 0.4
        hidden_pixels = hidden.repeat_interleave(PATCH, 1).repeat_interleave(PATCH, 2)
        predicted = network(images * ~hidden_pixels[:, None]).flatten(2).transpose(1, 2)
        loss = (predicted - targets)[hidden.flatten(1)].square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"The loss on the hidden patches fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
    return losses


if __name__ == "__main__":
    main()
