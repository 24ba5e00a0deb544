import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, compared, normal, since_2_13

TARGETS = [{"size": (3, 13)}, {"scale_factor": (1.7, 0.6)}, {"scale_factor": (2.1, 1.1)}, {"size": (1, 7)}]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "nearest-exact"},
        {"mode": "area"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bicubic"},
        {"mode": "bilinear", "antialias": True},
        {"mode": "bicubic", "antialias": True, "align_corners": True},
        pytest.param({"mode": "lanczos", "antialias": True}, marks=since_2_13),
    ],
    ids=str,
)
def test_resizing_samples_the_points_that_pytorch_does(options):
    compare(
        lambda T, x: [T.nn.functional.interpolate(x, **target, **options) for target in TARGETS], normal(1, 2, 5, 7)
    )


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grids_reach_outside_the_image(mode):
    def run(T, x, grid):
        cases = ("zeros", False), ("border", True), ("reflection", False)
        return [T.nn.functional.grid_sample(x, grid, mode, *case) for case in cases]

    grid = normal(1, 3, 4, 2) * 1.5
    grid[0, 0, :2] = [[1, -1], [0, 0]]
    compare(run, normal(1, 2, 3, 5), grid, grad=True, tolerance=3e-4)


def test_affine_grids_in_two_and_three_dimensions():
    def run(T, flat, solid):
        grid = T.nn.functional.affine_grid
        return grid(flat, (2, 1, 3, 4), True), grid(flat, (2, 1, 1, 2), False), grid(solid, (1, 1, 2, 3, 4), False)

    compare(run, normal(2, 2, 3), normal(1, 3, 4), grad=True)


def test_blocks_and_shuffles_move_elements_as_in_pytorch():
    def run(T, x):
        nn, window = T.nn, ((2, 3), (2, 1), 1, (1, 2))
        columns = nn.Unfold(*window)(x)
        moved = nn.PixelShuffle(2)(x), nn.PixelUnshuffle(2)(x[0]), nn.ChannelShuffle(2)(x)
        return columns, nn.Fold((4, 6), *window)(columns), nn.Fold((4, 6), *window)(columns[0]), moved

    compare(run, normal(2, 4, 4, 6), grad=True)


def test_blending_uint8_is_refused_and_not_rounded_another_way():
    with pytest.raises(NotImplementedError, match="uint8"):
        lazy.nn.functional.interpolate(lazy.zeros(1, 1, 2, 2, dtype=lazy.uint8), 4, mode="bilinear")


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.interpolate(x),
        lambda F, x: F.interpolate(x, 2, 2.0),
        lambda F, x: F.interpolate(x, (2, 2, 2)),
        lambda F, x: F.interpolate(x, 2.5),
        lambda F, x: F.interpolate(x, scale_factor=0.1),
        lambda F, x: F.interpolate(x, 2, align_corners=False),
        lambda F, x: F.interpolate(x, 2, mode="linear"),
        lambda F, x: F.interpolate(x, 2, antialias=True),
        lambda F, x: F.grid_sample(x, x, align_corners=True),
        lambda F, x: F.affine_grid(x[0], (2, 1, 2, 2), True),
        lambda F, x: F.unfold(x, 5),
        lambda F, x: F.fold(x[0], 4, 2),
        lambda F, x: F.pixel_shuffle(x, 2),
        lambda F, x: F.pixel_unshuffle(x, 3),
    ],
)
def test_bad_sizes_and_modes_are_refused(call):
    compare_errors(lambda T, x: call(T.nn.functional, x), np.zeros((1, 2, 4, 4), np.float32))


@compared
def test_bilinear_resize_with_fractional_scale(T):
    """pytorch/xla#8897: bilinear resizing sampled the wrong points when size times scale was not whole."""
    x = (T.arange(15.0) ** 2).reshape(1, 1, 3, 5)
    return T.nn.functional.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=False)
