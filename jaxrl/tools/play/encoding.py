"""Turns frames into the bytes of an .mp4 or a .gif."""

import io
import itertools
import zlib
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from PIL import Image


def mp4(frames: Iterator[Image.Image], interval: float) -> bytes:
    """Encodes the frames as H.264 in yuv420p, which browsers play. `interval` is the seconds between frames."""
    import av

    first, file = next(frames), io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        rate = Fraction(1 / interval).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
        stream.width, stream.height, stream.pix_fmt = first.width, first.height, "yuv420p"
        for frame in itertools.chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return file.getvalue()


def gif(frames: Iterator[Image.Image], interval: float) -> bytes:
    """Encodes the frames as a GIF. They all share one palette, or they would flicker.

    A GIF counts in hundredths of a second, so each frame ends at the one nearest to its true end.
    """
    packed = [(frame.size, zlib.compress(frame.tobytes(), 1)) for frame in frames]  # Raw, they could take gigabytes.

    def unpacked(stride: int) -> Iterator[Image.Image]:
        return (Image.frombytes("RGB", size, zlib.decompress(pixels)) for size, pixels in packed[::stride])

    sample = Image.fromarray(np.concatenate([np.asarray(frame) for frame in unpacked(len(packed) // 16 + 1)]))
    palette = sample.quantize(256, Image.Quantize.FASTOCTREE)
    images = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in unpacked(1))
    ends, file = 10 * np.round(100 * interval * np.arange(len(packed) + 1)), io.BytesIO()
    next(images).save(
        file, "GIF", save_all=True, append_images=images, duration=np.diff(ends).tolist(), loop=0, optimize=False
    )
    return file.getvalue()
