"""Write real inputs for zoo models: one set to calibrate on, and another to be judged on.

    python benchmarks/samples.py [NAME ...]     writes ~/.cache/graphopt-samples/NAME/{calibration,evaluation}/K.npz

Text is Python's own reference topics. Pictures are crops of the photographs in scikit-image's wheel, and no
photograph is in both sets. Needs huggingface_hub, pillow and tokenizers<1.
"""

import functools
import io
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

SAMPLES = Path.home() / ".cache" / "graphopt-samples"
PHOTOS = {
    "calibration": ["astronaut.png", "coffee.png", "motorcycle_left.png", "grass.png", "coins.png", "ihc.png"],
    "evaluation": ["chelsea.png", "rocket.jpg", "camera.png", "brick.png", "clock_motion.png"],
}
CROPS = {"calibration": 36, "evaluation": 20}
PROMPTS = {"calibration": 24, "evaluation": 8}

Feeds = dict[str, Any]


def passages(repo: str, part: str, count: int, length: Callable[[int], int]) -> Iterator[Feeds]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.no_padding()
    texts = [" ".join(text.split()) for _, text in sorted(topics.items()) if len(text) > 1200]
    for index, text in enumerate(texts[part == "evaluation" :: 2][:count]):
        tokenizer.enable_truncation(length(index))
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids)}


@functools.cache
def photographs() -> dict[str, list[Any]]:
    from PIL import Image

    with tempfile.TemporaryDirectory() as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*download, "--dest", scratch, "scikit-image==0.26.0"], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            return {
                part: [Image.open(io.BytesIO(wheel.read(f"skimage/data/{name}"))).convert("RGB") for name in names]
                for part, names in PHOTOS.items()
            }


def crops(part: str, mean: Any, deviation: Any) -> Iterator[Feeds]:
    random, photos = np.random.default_rng(0), photographs()[part]
    for index in range(CROPS[part]):
        photo = photos[index % len(photos)]
        side = int(min(photo.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(0, size - side + 1)) for size in photo.size)
        pixels = np.asarray(photo.crop((left, top, left + side, top + side)).resize((224, 224)), np.float32) / 255
        yield {"pixel_values": ((pixels - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def sentences(part: str) -> Iterator[Feeds]:
    for feeds in passages("Xenova/all-MiniLM-L6-v2", part, 24, lambda index: 16 + 4 * index):
        yield feeds | {"token_type_ids": np.zeros_like(feeds["input_ids"])}


def prompts(part: str) -> Iterator[Feeds]:
    past = {f"past.{n}.{kind}": np.zeros((1, 3, 0, 64), np.float32) for n in range(30) for kind in ("key", "value")}
    for feeds in passages("HuggingFaceTB/SmolLM2-135M-Instruct", part, PROMPTS[part], lambda _: 192):
        yield feeds | past


MAKERS: dict[str, Callable[[str], Iterator[Feeds]]] = {
    "minilm": sentences,
    "smollm2_step": prompts,
    "resnet50": lambda part: crops(part, np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])),
    "vit": lambda part: crops(part, 0.5, 0.5),
}


def main(names: list[str]) -> None:
    for name in names or MAKERS:
        for part in PHOTOS:
            if not (folder := SAMPLES / name / part).exists():
                samples = list(MAKERS[name](part))
                folder.mkdir(parents=True)
                for index, feeds in enumerate(samples):
                    np.savez(folder / f"{index:03}.npz", **feeds)
        print(SAMPLES / name)


if __name__ == "__main__":
    main(sys.argv[1:])
