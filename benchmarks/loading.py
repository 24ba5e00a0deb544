"""Times a pass over a data set whose `__getitem__` is heavy in Python, with no workers and with two."""

import statistics
import time

import numpy as np
import torch

import lazy


class Heavy:
    def __init__(self, T):
        self.T = T

    def __len__(self):
        return 512

    def __getitem__(self, index):
        checksum = sum(number * index % 7 for number in range(100_000))
        image = self.T.from_numpy(np.full((64, 64, 3), index % 256, np.uint8))
        return image.permute(2, 0, 1).float().div(255).flip(-1), checksum


def seconds(T, workers):
    start = time.perf_counter()
    for images, _ in T.utils.data.DataLoader(Heavy(T), 16, num_workers=workers):
        images[0, 0, 0, 0].item()
    return time.perf_counter() - start


if __name__ == "__main__":
    for T in (lazy, torch):
        alone, helped = map(statistics.median, zip(*[(seconds(T, 0), seconds(T, 2)) for _ in range(3)]))
        print(f"{T.__name__}: {alone:.2f} s with no workers and {helped:.2f} s with 2: {alone / helped:.2f} times")
