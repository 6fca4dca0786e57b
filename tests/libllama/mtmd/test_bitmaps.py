"""Bitmaps: against Pillow, as placeholders, made by a callback, and refused."""

import ctypes

import numpy as np
from encoders import MARKER, as_buffer, data_of, described, libc, listed, media_of
from llama_cpp import mtmd_cpp as mt
from PIL import Image


def test_bitmaps_hold_pillows_pixels(load, media):
    loaded, picture = load("idefics3"), Image.open(media / "wide.png").convert("RGB")
    file = (media / "wide.png").read_bytes()
    bitmaps = [
        mt.mtmd_helper_bitmap_init_from_buf(loaded.ctx, as_buffer(file), len(file), False),
        mt.mtmd_bitmap_init(*picture.size, as_buffer(picture.tobytes())),
    ]
    for bitmap in bitmaps:
        loaded.own(bitmap, mt.mtmd_bitmap_free)
        assert (mt.mtmd_bitmap_get_nx(bitmap), mt.mtmd_bitmap_get_ny(bitmap)) == picture.size
        assert data_of(bitmap) == picture.tobytes() and not mt.mtmd_bitmap_is_audio(bitmap)
    others = [loaded.bitmap(media / name) for name in ["wide.png", "tall.png"]]
    ids = [mt.mtmd_bitmap_get_id(bitmap) for bitmap in bitmaps + others]
    assert ids[0] == ids[2] != ids[3] and ids[1] == b""
    mt.mtmd_bitmap_set_id(bitmaps[1], b"mine")
    for chunk in media_of(loaded.tokenize(MARKER, bitmaps[1:])):
        image = mt.mtmd_input_chunk_get_tokens_image(chunk)
        assert mt.mtmd_input_chunk_get_id(chunk) == mt.mtmd_image_tokens_get_id(image) == b"mine"


def test_placeholders_count_tokens_only(load, fixtures, errors):
    for family, file in [
        ("qwen3_vl", "vision-media/tall.png"),
        ("qwen2_audio", "qwen2_audio/long.flac"),
    ]:
        loaded = load(family)
        empty = loaded.bitmap(fixtures / file, placeholder=True)
        assert not mt.mtmd_bitmap_get_data(empty) and mt.mtmd_bitmap_get_n_bytes(empty) == 0
        counted, real = (
            loaded.tokenize(MARKER, [it]) for it in [empty, loaded.bitmap(fixtures / file)]
        )
        assert mt.mtmd_helper_get_n_tokens(counted) == mt.mtmd_helper_get_n_tokens(real)
        assert mt.mtmd_encode_chunk(loaded.ctx, media_of(counted)[0]) == 1
        assert "placeholder" in errors.pop()


def test_lazy_bitmaps(load, media, errors):
    loaded = load("idefics3")

    def picture():
        return mt.mtmd_helper_bitmap_init_from_file(loaded.ctx, bytes(media / "tall.png"), False)

    def giving(items, end=-1):
        def give(at, _, bitmap, text):
            if at == len(items):
                return end
            if isinstance(items[at], bytes):
                ctypes.cast(text, ctypes.POINTER(ctypes.c_void_p))[0] = libc.strdup(items[at])
            else:
                bitmap[0] = items[at]
            return 0

        return loaded.lazy(give)

    found = loaded.tokenize(f"t{MARKER}l", [giving([b"he ", picture(), b" whee"])])
    wanted = loaded.tokenize(f"the {MARKER} wheel", [loaded.bitmap(media / "tall.png")])
    assert list(map(described, listed(found))) == list(map(described, listed(wanted)))
    unused = mt.mtmd_bitmap_lazy_callback(lambda *_: -1)
    for bitmap, cause in [
        (giving([picture()], end=-2), "returned -2"),
        (giving([None]), "either a bitmap or a text"),
        (giving([b"x"] * 20_000), "more than"),
        (giving([mt.mtmd_bitmap_init_lazy(loaded.ctx, None, None, unused)]), "nested"),
    ]:
        loaded.tokenize(MARKER, [bitmap], code=2)
        assert cause in errors.pop()


def test_bad_media_is_refused_by_cause(load, fixtures, media, errors):
    seeing, hearing = load("idefics3"), load("qwen2_audio")
    png, wav = (media / "wide.png").read_bytes(), (fixtures / "qwen2_audio/word.wav").read_bytes()
    for loaded, data, cause in [
        (seeing, png[:-40], "cut"),
        (seeing, wav, "does not take audio"),
        (seeing, b"", "no known picture"),
        (seeing, b"words" * 9, "no known picture"),
        (hearing, wav[:200], "cut off"),
    ]:
        assert not mt.mtmd_helper_bitmap_init_from_buf(
            loaded.ctx, as_buffer(data), len(data), False
        )
        assert cause in errors.pop()
    assert not mt.mtmd_helper_bitmap_init_from_file(seeing.ctx, bytes(media), False)
    assert "regular file" in errors.pop()
    hearing.tokenize(MARKER, [hearing.bitmap(media / "wide.png")], code=2)
    assert "does not take pictures" in errors.pop()
    for size in [(0, 5), (2**32 - 1, 2**32 - 1)]:
        assert not mt.mtmd_bitmap_init(*size, as_buffer(b"abc"))
    for count in [0, 1, 2**63]:
        assert not mt.mtmd_bitmap_init_from_audio(count, (ctypes.c_float * 1)(np.nan))
    assert len(errors) == 5 and not any("internal" in line for line in errors)
