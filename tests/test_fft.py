"""Fourier transforms, spectrograms and windows, beyond PyTorch's own samples."""

import pytest

import lazy
from tests.compare import compare, compare_errors, normal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_transform_over_more_axes_than_xla_takes_at_once():
    compare(lambda T, x: T.fft.irfftn(T.fft.fftn(x, norm="ortho"), (2, 3, 2, 3, 5)), normal(2, 3, 2, 2, 3), grad=True)


def test_frequencies():
    compare(lambda T: [f(n, 0.1) for f in (T.fft.fftfreq, T.fft.rfftfreq) for n in (1, 4, 5)])


@pytest.mark.parametrize(
    ("length", "options"),
    [
        (6, {"pad_mode": "constant"}),
        (5, {"center": False, "onesided": False}),
        (6, {"center": False, "align_to_window": True}),
    ],
)
def test_a_window_shorter_than_the_frame(options, length):
    def spectrogram(T, x):
        return T.stft(x, 8, 2, length, T.hann_window(length), return_complex=True, **options)

    compare(spectrogram, normal(2, 23))


@pytest.mark.parametrize("length", [None, 17, 30])
def test_istft_undoes_stft(length):
    def round_trip(T, x):
        window = T.hamming_window(8)
        return T.istft(T.stft(x, 8, window=window, return_complex=True), 8, window=window, length=length)

    compare(round_trip, normal(21))


def test_istft_raises_if_the_windows_leave_a_gap():
    spectra = lazy.ones(5, 4, dtype=lazy.complex64)
    with pytest.raises(RuntimeError, match="overlap-add"):
        lazy.istft(spectra, 8, 8, window=lazy.hann_window(8)).tolist()


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_windows_of_every_parity(name):
    compare(lambda T: [getattr(T, f"{name}_window")(n, n != 4) for n in (0, 1, 4, 5)])


REFUSED = {
    "an unknown norm": lambda T, x: T.fft.fft(x, norm="both"),
    "no points": lambda T, x: T.fft.irfft(x[:1]),
    "a complex signal for rfft": lambda T, x: T.fft.rfft(x * 1j),
    "half precision": lambda T, x: T.fft.fft(x.bfloat16()),
    "no return_complex": lambda T, x: T.stft(x, 4),
    "a frame longer than the signal": lambda T, x: T.stft(x, 32, center=False, return_complex=True),
    "a window of integers": lambda T, x: T.hann_window(4, dtype=T.int64),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_pytorch_refuses_is_refused(name):
    assert compare_errors(REFUSED[name], normal(16))
