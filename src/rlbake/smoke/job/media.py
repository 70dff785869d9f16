"""Seeded pictures and MP4 files that differ plainly from one another."""

import colorsys
import io
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

# A multiple of 32 and not of 28, so an engine that takes one patch size for the other is found out.
_IMAGE_SIZE = (224, 160)
# Every engine and qwen-vl-utils leave a video of this size and rate as it is: its sides are multiples
# of both 28 and 32, its area is their minimum, and two frames a second is the rate that they sample.
VIDEO_SIZE = (448, 224)
_VIDEO_RATE = 2
VIDEO_FRAMES = (4, 6)


def picture(seed: int, size: tuple[int, int] = _IMAGE_SIZE) -> Any:
    """A mosaic around one colour. Successive seeds are far apart in hue.

    Its tiles are as small as a vision tower's patches and differ widely, so it matters which attend to which.
    """
    colour = numpy.array(colorsys.hsv_to_rgb(seed * 0.382 % 1, 1, 1))
    tiles = 100 * colour + numpy.random.RandomState(seed).randint(0, 156, (10, 14, 3))
    return Image.fromarray(tiles.astype("uint8")).resize(size, Image.Resampling.NEAREST)


def png(image: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def videos(seed: int, folder: Path) -> list[Path]:
    """Two H.264 files of one resolution and different lengths."""
    import av

    paths = []
    for index, frames in enumerate(VIDEO_FRAMES):
        paths.append(folder / f"video-{seed}-{index}.mp4")
        with av.open(str(paths[-1]), "w") as container:
            stream = container.add_stream("h264", rate=_VIDEO_RATE)
            stream.width, stream.height = VIDEO_SIZE
            stream.pix_fmt = "yuv420p"
            for frame in range(frames):
                # No two frames are alike, so that mixing or misplacing them shows.
                pixels = numpy.asarray(picture(20 * seed + 10 * index + frame, VIDEO_SIZE))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    return paths
