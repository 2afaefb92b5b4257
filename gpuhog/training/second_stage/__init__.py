"""The second stage: box regression or a network, for the best windows. `refiner.py` is the place to start."""
