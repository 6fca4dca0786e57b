"""Writes tests/fixtures/processors with Pillow and transformers.

`files` has a small picture in each format and colour type, beside the RGB that transformers makes
of it. `expected.json` has what the processors give with the published models' settings. It also
prints how far transformers' default back end, torchvision, is from its Pillow one.
"""

import json
import shutil
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import transformers as hf
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb
from transformers.video_utils import VideoMetadata

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
OUTPUT = FIXTURES / "processors"
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
SMOL = HALVES | {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
QWEN = HALVES | {"patch_size": 16, "merge_size": 2, "temporal_patch_size": 2}
SETTINGS: dict[str, dict[str, Any]] = {
    "idefics3": {"image_processor": SMOL, "video_processor": SMOL | {"fps": 1, "num_frames": 64}},
    "gemma3-vision": {"image_processor": HALVES | {"size": {"height": 896, "width": 896}}},
    "qwen3_vl": {
        "image_processor": QWEN
        | {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}
        | {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.26, 0.28]},
        "video_processor": QWEN | {"size": {"shortest_edge": 4096, "longest_edge": 25165824}},
    },
}


@dataclass
class Case:
    family: str
    size: tuple[int, int]
    options: dict[str, Any] = field(default_factory=dict)
    # A video's number of frames, and its frames a second.
    video: tuple[int, int] | None = None
    # The arguments that give transformers our lower defaults.
    defaults: dict[str, Any] = field(default_factory=dict)


def area(least: int, most: int) -> dict[str, Any]:
    return {"size": {"shortest_edge": least, "longest_edge": most}}


PAN = {"do_pan_and_scan": True}
CASES = [
    Case("idefics3", (480, 640)),
    Case("idefics3", (1001, 333)),
    Case("idefics3", (1, 3000)),
    Case("idefics3", (1, 1), {"size": {"longest_edge": 512}}),
    Case("idefics3", (700, 900), {"size": {"longest_edge": 601}}),
    Case("idefics3", (480, 640), {"do_image_splitting": False}),
    Case("idefics3", (900, 300), {"do_image_splitting": False}),
    Case("idefics3", (48, 64), {}, (75, 30)),
    Case("idefics3", (48, 64), {"fps": 7, "size": {"longest_edge": 512}}, (75, 25)),
    Case("idefics3", (64, 48), {"num_frames": 5}, (700, 10)),
    Case("idefics3", (48, 64), {}, (1, 30)),
    Case("gemma3-vision", (480, 640)),
    Case("gemma3-vision", (2000, 1100)),
    Case("gemma3-vision", (300, 1001), PAN),
    Case("gemma3-vision", (400, 420), PAN),
    Case("gemma3-vision", (901, 90), PAN | {"pan_and_scan_min_crop_size": 64}),
    Case("qwen3_vl", (480, 640)),
    Case("qwen3_vl", (336, 400)),
    Case("qwen3_vl", (7, 11)),
    Case("qwen3_vl", (15, 3000)),
    Case("qwen3_vl", (3000, 20), area(1024, 20000)),
    Case("qwen3_vl", (1500, 2000), defaults=area(65536, 2048 * 32 * 32)),
    Case("qwen3_vl", (48, 80), {}, (75, 30)),
    Case("qwen3_vl", (20, 50), {"fps": 3}, (30, 24)),
    Case("qwen3_vl", (120, 200), area(4096, 60000), (90, 25)),
    Case("qwen3_vl", (48, 64), {"num_frames": 9}, (5, 5), {"fps": None}),
    Case("qwen3_vl", (48, 64), {}, (700, 10), {"num_frames": 64, "fps": None}),
]


def draw(height: int, width: int) -> Any:
    """Ramps, hard edges and noise. The Rust test draws the same."""
    y, x = np.mgrid[:height, :width]
    channels = [x * 3 + y, (x // 7 + y // 5) % 2 * 255, x * x + y * y * 3 + x * y]
    return (np.stack(channels, -1) % 256).astype(np.uint8)


def write_files(folder: Path) -> None:
    y, x = np.mgrid[:24, :40]
    smooth = Image.fromarray(np.stack([x * 6, y * 10, 250 - x * 3 - y * 5], -1).astype(np.uint8))
    rgb = Image.fromarray(draw(24, 40))
    rgba = Image.fromarray(np.dstack([draw(24, 40), ((x * 7 + y * 40) % 256).astype(np.uint8)]))
    palette = rgb.quantize(32)
    files: dict[str, tuple[Any, dict[str, Any]]] = {
        "rgb.png": (rgb, {}),
        "rgba.png": (rgba, {}),
        "grey.png": (rgb.convert("L"), {}),
        "grey-alpha.png": (rgba.convert("LA"), {}),
        "grey-16.png": (Image.fromarray((x * 1500 + y * 200).astype(np.uint16)), {}),
        "one-bit.png": (rgb.convert("1"), {}),
        "palette.png": (palette, {"transparency": 3}),
        "colour-key.png": (rgb, {"transparency": (0, 0, 0)}),
        "palette.gif": (palette, {"transparency": 3}),
        "animated.gif": (palette, {"save_all": True, "append_images": [smooth]}),
        "lossless.webp": (rgba, {"lossless": True}),
        "animated.webp": (rgb, {"lossless": True, "save_all": True, "append_images": [smooth]}),
        "lossy.webp": (smooth, {}),
        "baseline.jpg": (smooth, {}),
        "progressive.jpg": (smooth, {"progressive": True, "subsampling": 0}),
        "grey.jpg": (smooth.convert("L"), {}),
        "cmyk.jpg": (smooth.convert("CMYK"), {}),
    }
    turns = [(turn, "png") for turn in range(2, 9)] + [(6, "jpg"), (8, "webp")]
    for turn, extension in turns:
        exif = Image.Exif()
        exif[0x0112] = turn
        files[f"turned-{turn}.{extension}"] = (smooth, {"exif": exif, "lossless": True})
    folder.mkdir(parents=True)
    for name, (picture, options) in files.items():
        picture.save(folder / name, **options)
        seen = ImageOps.exif_transpose(Image.open(folder / name))
        if seen.mode == "I;16":
            # Pillow would clip it to 255, which leaves a white picture.
            seen = Image.fromarray((np.array(seen) >> 8).astype(np.uint8))
        Image.fromarray(convert_to_rgb(seen, return_numpy=True)).save(folder / f"{name}.ppm")


def make_processor(family: str, backend: str) -> Any:
    tokenizer = hf.AutoTokenizer.from_pretrained(FIXTURES / family / "hf")
    settings = SETTINGS[family]
    name = {"idefics3": "SmolVLM", "gemma3-vision": "Gemma3", "qwen3_vl": "Qwen2VL"}[family]
    image = getattr(hf, f"{name}ImageProcessor{backend}")(**settings["image_processor"])
    if family == "gemma3-vision":
        return hf.Gemma3Processor(image, tokenizer)
    if family == "qwen3_vl":
        video = hf.Qwen3VLVideoProcessor(**settings["video_processor"])
        return hf.Qwen3VLProcessor(image, tokenizer, video)
    video = hf.SmolVLMVideoProcessor(**settings["video_processor"])
    return hf.SmolVLMProcessor(image, tokenizer, video, image_seq_len=64)


def run(case: Case, backend: str) -> tuple[list[int], Any]:
    """The prompt's ids, and pixels as [chunk][frame][channel][y][x]."""
    processor = make_processor(case.family, backend)
    marker = processor.video_token if case.video else processor.image_token
    if case.family == "qwen3_vl":
        marker = f"<|vision_start|>{marker}<|vision_end|>"
    media: dict[str, Any] = {"images": [Image.fromarray(draw(*case.size))]}
    if case.video:
        count, rate = case.video
        colours = np.array([[n % 256, n // 256 * 64, 200] for n in range(count)], np.uint8)
        media = {
            "videos": [np.tile(colours[:, None, None], (1, *case.size, 1))],
            "video_metadata": [VideoMetadata(count, fps=rate, duration=count / rate)],
            "do_sample_frames": True,
        }
    media |= case.options | case.defaults
    result = processor(text=[marker], add_special_tokens=False, return_tensors="pt", **media)
    pixels = result.get("pixel_values", result.get("pixel_values_videos")).numpy()
    if case.family == "qwen3_vl":
        pairs, rows, columns = result.get("image_grid_thw", result.get("video_grid_thw"))[
            0
        ].tolist()
        pixels = pixels.reshape(pairs, rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)
        pixels = pixels.transpose(0, 6, 5, 1, 3, 7, 2, 4, 8)
        pixels = pixels.reshape(pairs, 2, 3, rows * 16, columns * 16)[:, : 2 if case.video else 1]
    else:
        pixels = pixels.reshape(-1, 1, *pixels.shape[-3:])
    return result["input_ids"][0].tolist(), pixels.astype(np.float32)


def checksum(values: Any) -> int:
    bits = np.ascontiguousarray(values).view(np.uint32).ravel().astype(np.uint64)
    return int((bits * np.arange(1, len(bits) + 1, dtype=np.uint64)).sum())


def describe(case: Case) -> dict[str, Any]:
    ids, pixels = run(case, "Pil")
    found = {key: getattr(case, key) for key in ["family", "size", "options", "video"]}
    found["runs"] = [[token, len(list(same))] for token, same in groupby(ids)]
    found["shape"] = pixels.shape
    if case.video:
        return found | {"colours": pixels[..., 0, 0].astype(float).round(4).ravel().tolist()}
    spread = SETTINGS[case.family]["image_processor"]["image_std"]
    levels = (abs(run(case, "")[1] - pixels) * 255 * np.reshape(spread, (3, 1, 1))).round()
    print(case.family, case.size, f"torchvision: mean {levels.mean():.4f}, most {levels.max()}")
    return found | {"checksums": [checksum(chunk) for chunk in pixels]}


def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    write_files(OUTPUT / "files")
    cases = ",\n".join(json.dumps(describe(case), separators=(",", ":")) for case in CASES)
    text = f'{{"settings": {json.dumps(SETTINGS)},\n"cases": [\n{cases}\n]}}\n'
    (OUTPUT / "expected.json").write_text(text)


if __name__ == "__main__":
    main()
