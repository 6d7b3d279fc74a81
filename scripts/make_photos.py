"""Write presets/photos/ from scikit-image's sample data. Needs `pip install scikit-image`."""

from pathlib import Path

from PIL import Image, ImageOps
from skimage import data

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "presets" / "photos"
IMAGE_SIZE = 96  # half this size fills a large terminal, and a quarter fits 80x24

for name in ("camera", "chelsea", "coffee", "brick"):
    photo = Image.fromarray(getattr(data, name)())
    square = ImageOps.fit(photo, (IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.LANCZOS)
    square.save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)
Image.fromarray(data.chelsea()).save(OUTPUT_DIRECTORY / "cat.png", optimize=True)
