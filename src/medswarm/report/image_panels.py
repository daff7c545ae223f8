"""Patient images. They enter the report only as `ImageFigure`, so that `report.images` can omit them all."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

from PIL import Image

MAX_IMAGE_SIZE = (1600, 2400)


@dataclass(frozen=True)
class ImagePanel:
    image: Image.Image
    caption_lines: Sequence[str] = ()

    @cached_property
    def data_uri(self) -> str:
        image, buffer = self.image.convert("RGB"), BytesIO()
        image.thumbnail(MAX_IMAGE_SIZE)
        image.save(buffer, "JPEG", quality=88, subsampling=0)
        return "data:image/jpeg;base64," + b64encode(buffer.getvalue()).decode()


@dataclass(frozen=True)
class ImageFigure:
    name: str
    caption: str
    panels: Sequence[ImagePanel]
    column_count: int = 1
