"""Which dtype a region of autocast takes when it names none."""

import pytest

from tests.compare import compare


@pytest.mark.parametrize("enabled", [True, False])
def test_a_region_takes_the_dtype_of_the_one_in_which_it_is_made(enabled):
    def run(T):
        def dtype_in(region):
            with region:
                return str((T.ones(1, 1, device="cpu") @ T.ones(1, 1, device="cpu")).dtype)

        made_outside = T.autocast("cpu")
        with T.autocast("cpu", T.float16, enabled):
            return dtype_in(made_outside), dtype_in(T.autocast("cpu"))

    compare(run)
