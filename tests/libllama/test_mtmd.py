"""The mtmd_* functions, against transformers' stored results, Pillow and FFmpeg."""

import contextlib
import ctypes
import json
import subprocess
import wave

import llama_cpp as ll
import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mt
from PIL import Image

MARKER = "<__media__>"
TEXT, IMAGE, AUDIO = range(3)
# What each family's chat template writes for a part.
OWN_MARKERS = [
    "<|vision_start|><|image_pad|><|vision_end|>",
    "<|vision_start|><|video_pad|><|vision_end|>",
    "<|audio_bos|><|AUDIO|><|audio_eos|>",
    "<start_of_image>",
    "<image>",
]
NO_CALLBACK = mt.mtmd_helper_post_decode_callback()
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p


def changed(params, **fields):
    for name, value in fields.items():
        assert hasattr(params, name)
        setattr(params, name, value)
    return params


def pointer(array, kind):
    return array.ctypes.data_as(ctypes.POINTER(kind))


def as_buffer(data):
    return (ctypes.c_uint8 * len(data)).from_buffer_copy(data)


def text_of(chunk):
    count = ctypes.c_size_t(9)
    tokens = mt.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
    return tokens[: count.value]


def data_of(bitmap):
    return ctypes.string_at(mt.mtmd_bitmap_get_data(bitmap), mt.mtmd_bitmap_get_n_bytes(bitmap))


def listed(chunks):
    return [mt.mtmd_input_chunks_get(chunks, at) for at in range(mt.mtmd_input_chunks_size(chunks))]


def media_of(chunks):
    return [chunk for chunk in listed(chunks) if mt.mtmd_input_chunk_get_type(chunk) != TEXT]


def described(chunk):
    getters = [mt.mtmd_input_chunk_get_type, mt.mtmd_input_chunk_get_n_tokens]
    getters += [mt.mtmd_input_chunk_get_n_pos, mt.mtmd_input_chunk_get_id, text_of]
    return [get(chunk) for get in getters]


class Loaded:
    """A model, its encoder and a context."""

    def __init__(self, stack, files, **settings):
        self.stack = stack
        model = ll.llama_model_load_from_file(bytes(files[0]), ll.llama_model_default_params())
        self.model = self.own(model, ll.llama_model_free)
        params = changed(mt.mtmd_context_params_default(), print_timings=False, **settings)
        self.ctx = self.own(mt.mtmd_init_from_file(bytes(files[1]), model, params), mt.mtmd_free)
        params = changed(ll.llama_context_default_params(), n_ctx=2048, n_seq_max=2, n_threads=2)
        self.lctx = self.own(ll.llama_init_from_model(model, params), ll.llama_free)
        self.width = ll.llama_model_n_embd_inp(model)
        self.vocab = ll.llama_model_get_vocab(model)

    def own(self, handle, free):
        assert handle
        self.stack.callback(free, handle)
        return handle

    def bitmap(self, path, placeholder=False):
        made = mt.mtmd_helper_bitmap_init_from_file_wrapper(self.ctx, bytes(path), placeholder)
        self.stack.callback(mt.mtmd_helper_video_free, made.video_ctx)
        return self.own(made.bitmap, mt.mtmd_bitmap_free)

    def video(self, path, **fields):
        params = changed(mt.mtmd_helper_video_init_params_default(), **fields)
        video = mt.mtmd_helper_video_init(self.ctx, bytes(path), params)
        return self.own(video, mt.mtmd_helper_video_free)

    def lazy(self, give):
        callback = mt.mtmd_bitmap_lazy_callback(give)
        bitmap = mt.mtmd_bitmap_init_lazy(self.ctx, b"series", None, callback)
        return self.own(bitmap, lambda it, _alive=callback: mt.mtmd_bitmap_free(it))

    def tokenize(self, prompt, bitmaps, code=0, add_special=False, parse_special=True):
        chunks = self.own(mt.mtmd_input_chunks_init(), mt.mtmd_input_chunks_free)
        data = prompt.encode()
        text = mt.mtmd_input_text(data + b"beyond the end", len(data), add_special, parse_special)
        array = (ctypes.c_void_p * len(bitmaps))(*bitmaps)
        assert mt.mtmd_tokenize(self.ctx, chunks, ctypes.byref(text), array, len(bitmaps)) == code
        return chunks

    def detokenize(self, tokens):
        buffer, text = ctypes.create_string_buffer(256), b""
        for token in tokens:
            size = ll.llama_token_to_piece(self.vocab, token, buffer, 256, 0, True)
            text += buffer.raw[:size]
        return text.decode()

    def spelled(self, chunks):
        """The prompt, with a square for each media chunk."""
        return "".join(self.detokenize(text_of(chunk)) or "□" for chunk in listed(chunks))

    def rows(self, chunk, output=None):
        if output is None:
            assert mt.mtmd_encode_chunk(self.ctx, chunk) == 0
            output = mt.mtmd_get_output_embd(self.ctx)
        shape = (mt.mtmd_input_chunk_get_n_tokens(chunk), self.width)
        return np.ctypeslib.as_array(output, shape).copy()

    def logits(self, row=-1):
        size = ll.llama_vocab_n_tokens(self.vocab)
        return np.ctypeslib.as_array(ll.llama_get_logits_ith(self.lctx, row), (size,)).copy()

    def clear(self):
        ll.llama_memory_clear(ll.llama_get_memory(self.lctx), True)

    def decode(self, positions, tokens=None, rows=None):
        """Gives every row's logits."""
        count = len(tokens if rows is None else rows)
        arrays = [np.array(it, np.int32) for it in (tokens or [], positions, [1] * count)]
        wanted = np.ones(count, np.int8)
        batch = ll.llama_batch(n_tokens=count, logits=pointer(wanted, ctypes.c_int8))
        batch.pos, batch.n_seq_id = (pointer(it, ctypes.c_int32) for it in arrays[1:])
        sequence = ctypes.pointer(ctypes.c_int32(0))
        batch.seq_id = (type(sequence) * count)(*[sequence] * count)
        if rows is None:
            batch.token = pointer(arrays[0], ctypes.c_int32)
        else:
            batch.embd = pointer(rows, ctypes.c_float)
        assert ll.llama_decode(self.lctx, batch) == 0
        return [self.logits(row) for row in range(count)]

    def decode_by_hand(self, chunks):
        """As the package's batching server does."""
        logits, start = [], 0
        for chunk in listed(chunks):
            count = mt.mtmd_input_chunk_get_n_tokens(chunk)
            positions = range(start, start + count)
            if text_of(chunk):
                logits += self.decode(positions, tokens=text_of(chunk))
            else:
                if mt.mtmd_decode_use_mrope(self.ctx):
                    image = mt.mtmd_input_chunk_get_tokens_image(chunk)
                    at = [
                        mt.mtmd_image_tokens_get_decoder_pos(image, start, i) for i in range(count)
                    ]
                    positions = [getattr(one, axis) for axis in "tyxz" for one in at]
                is_mutual = mt.mtmd_decode_use_non_causal(self.ctx, chunk)
                ll.llama_set_causal_attn(self.lctx, not is_mutual)
                logits += self.decode(positions, rows=self.rows(chunk))
                ll.llama_set_causal_attn(self.lctx, True)
            start += mt.mtmd_input_chunk_get_n_pos(chunk)
        return np.array(logits)

    def evaluate(self, chunks, n_batch=7, sequence=0, start=0):
        """The code and the new position."""
        end = ll.llama_pos(-5)
        rest = (start, sequence, n_batch, True, ctypes.byref(end))
        return mt.mtmd_helper_eval_chunks(self.ctx, self.lctx, chunks, *rest), end.value

    def reply(self, start, count):
        tokens = []
        for position in range(start, start + count):
            tokens.append(int(self.logits().argmax()))
            self.decode([position], tokens=tokens[-1:])
        return tokens


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def load(stack, fixtures):
    def load(family, files=("model.gguf", "mmproj.gguf"), **settings):
        return Loaded(stack, [fixtures / family / file for file in files], **settings)

    return load


@pytest.fixture
def media(fixtures):
    return fixtures / "vision-media"


def check_case(loaded, case, files):
    """Gives the chunks, which it leaves decoded."""
    prompt = case["prompt"]
    for own in OWN_MARKERS:
        prompt = prompt.replace(own, MARKER)
    chunks = loaded.tokenize(prompt, [loaded.bitmap(file) for file in files])
    tokens, start = case["tokens"], 0
    assert mt.mtmd_helper_get_n_tokens(chunks) == len(tokens)
    for chunk in listed(chunks):
        wanted = tokens[start : start + mt.mtmd_input_chunk_get_n_tokens(chunk)]
        assert text_of(chunk) == wanted if text_of(chunk) else len(set(wanted)) == 1
        start += len(wanted)

    loaded.clear()
    logits = loaded.decode_by_hand(chunks)
    logprobs = logits - np.log(np.exp(logits.astype(float)).sum(1, keepdims=True))
    found = logprobs[range(len(tokens) - 1), tokens[1:]]
    assert np.abs(found - case["logprobs"]).mean() < 0.002

    loaded.clear()
    assert loaded.evaluate(chunks) == (0, mt.mtmd_helper_get_n_pos(chunks))
    assert np.array_equal(loaded.logits(), logits[-1])
    return chunks


@pytest.mark.parametrize(
    ("family", "files"),
    [(it, ["model.gguf", "mmproj.gguf"]) for it in ["idefics3", "gemma3-vision", "qwen3_vl"]]
    + [("qwen3_5-vision", ["hf", "hf"])],
)
def test_pictures_and_video_match_transformers(load, fixtures, media, family, files):
    loaded = load(family, files)
    assert mt.mtmd_decode_use_mrope(loaded.ctx) == family.startswith("qwen")
    assert mt.mtmd_decode_use_non_causal(loaded.ctx, None) == family.startswith("gemma")
    for case in json.loads((fixtures / family / "expected-media.json").read_text()):
        parts = [media / part["file"] for part in case["parts"] if "file" in part]
        chunks = check_case(loaded, case, parts)
        assert not mt.mtmd_decode_use_non_causal(loaded.ctx, listed(chunks)[0])
        assert loaded.reply(mt.mtmd_helper_get_n_pos(chunks), len(case["reply"])) == case["reply"]


def test_sound_matches_transformers(load, fixtures):
    loaded, root = load("qwen2_audio"), fixtures / "qwen2_audio"
    case = json.loads((root / "expected.json").read_text())
    chunks = check_case(loaded, case, [root / "long.flac", root / "word.wav"])
    last = media_of(chunks)[-1]
    assert mt.mtmd_input_chunk_get_type(last) == AUDIO
    assert not mt.mtmd_input_chunk_get_tokens_image(last)

    with wave.open(str(root / "word.wav")) as file:
        assert mt.mtmd_get_audio_sample_rate(loaded.ctx) == file.getframerate()
        samples = np.frombuffer(file.readframes(10**6), np.int16).astype(np.float32) / 32768
    raw = mt.mtmd_bitmap_init_from_audio(len(samples), pointer(samples, ctypes.c_float))
    for bitmap in [loaded.own(raw, mt.mtmd_bitmap_free), loaded.bitmap(root / "word.wav")]:
        assert mt.mtmd_bitmap_is_audio(bitmap) and data_of(bitmap) == samples.tobytes()
        assert (mt.mtmd_bitmap_get_nx(bitmap), mt.mtmd_bitmap_get_ny(bitmap)) == (len(samples), 1)
    (chunk,) = media_of(loaded.tokenize(MARKER, [raw]))
    assert np.array_equal(loaded.rows(chunk), loaded.rows(last))
    assert mt.mtmd_bitmap_is_audio(loaded.bitmap(root / "word.mp3"))


def test_a_frame_is_one_view_where_a_picture_is_many(load):
    """All views of one colour are alike, so the frame's must be that of any tile."""
    loaded = load("idefics3")
    source = ["-f", "lavfi", "-i", "color=blue:s=64x64:r=1:d=1", "-c:v", "ffv1", "-f", "matroska"]
    clip = subprocess.check_output(["ffmpeg", "-v", "error", *source, "-"])
    params = mt.mtmd_helper_video_init_params_default()
    video = mt.mtmd_helper_video_init_from_buf(loaded.ctx, as_buffer(clip), len(clip), params)
    frame = read_all(loaded, loaded.own(video, mt.mtmd_helper_video_free))[1]
    picture = mt.mtmd_bitmap_init(64, 64, as_buffer(data_of(frame)))
    small = loaded.tokenize(MARKER, [frame])
    large = loaded.tokenize(MARKER, [loaded.own(picture, mt.mtmd_bitmap_free)])
    (view,), tiles = media_of(small), media_of(large)
    assert len(tiles) > 1 and np.array_equal(loaded.rows(view), loaded.rows(tiles[-1]))
    assert loaded.spelled(large).endswith(loaded.spelled(small))


def test_abilities(load, fixtures, errors):
    for family, sees in [("idefics3", True), ("qwen2_audio", False)]:
        loaded = load(family)
        caps = mt.mtmd_get_cap_from_file(bytes(fixtures / family / "mmproj.gguf"))
        assert caps.inp_vision == mt.mtmd_support_vision(loaded.ctx) == sees
        assert caps.inp_audio == mt.mtmd_support_audio(loaded.ctx) == (not sees)
        assert mt.mtmd_helper_support_video(loaded.ctx) == sees
        assert mt.mtmd_get_audio_sample_rate(loaded.ctx) == (-1 if sees else 16000)
        assert mt.mtmd_get_marker(loaded.ctx) == mt.mtmd_default_marker() == MARKER.encode()
        assert mt.mtmd_helper_model_can_chat(loaded.lctx, loaded.ctx)
    caps = mt.mtmd_get_cap_from_file(bytes(fixtures / "idefics3/model.gguf"))
    assert not caps.inp_vision and not caps.inp_audio
    assert len(errors) == 1 and "no image or audio encoder" in errors[0]


def test_loads_are_refused_by_cause(load, fixtures, errors):
    model, seen = load("idefics3").model, []
    stop = mt.mtmd_progress_callback(lambda progress, _: seen.append(progress) or progress < 1)
    for file, fields, cause in [
        ("gemma3-vision/mmproj.gguf", {}, "gemma3"),
        ("idefics3/missing.gguf", {}, "missing.gguf"),
        ("idefics3/mmproj.gguf", {"image_marker": b"x"}, "image_marker"),
        ("idefics3/mmproj.gguf", {"media_marker": b""}, "media_marker"),
        ("idefics3/mmproj.gguf", {"image_min_tokens": 9, "image_max_tokens": 8}, "image_min"),
        ("idefics3/mmproj.gguf", {"progress_callback": stop}, "progress_callback"),
    ]:
        params = changed(mt.mtmd_context_params_default(), **fields)
        assert not mt.mtmd_init_from_file(bytes(fixtures / file), model, params)
        assert cause in errors.pop() and not errors
    assert seen == [0, 1]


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


def test_markers_and_special_tokens(load, fixtures, media, errors, tmp_path):
    copy = tmp_path / "adds-bos.gguf"
    file, flag = (fixtures / "gemma3-vision/model.gguf").read_bytes(), b"add_bos_token\x07\0\0\0"
    copy.write_bytes(file.replace(flag + b"\0", flag + b"\x01"))
    loaded = load("gemma3-vision", [copy, "mmproj.gguf"], media_marker=b"@@")
    bitmap, image = loaded.bitmap(media / "square.png"), "\n\n<start_of_image>□<end_of_image>\n\n"
    for prompt in ["@@", "<bos>@@"]:
        assert (
            loaded.spelled(loaded.tokenize(prompt, [bitmap], add_special=True)) == "<bos>" + image
        )
    typed, parsed = (loaded.tokenize("@@<bos>", [bitmap], parse_special=it) for it in [False, True])
    bos = ll.llama_vocab_bos(loaded.vocab)
    assert bos not in text_of(listed(typed)[2]) and bos in text_of(listed(parsed)[2])
    assert text_of(listed(typed)[0]) == text_of(listed(parsed)[0])
    assert listed(loaded.tokenize("", [])) == []
    for prompt, bitmaps, code in [("@@@@", [bitmap], 1), (MARKER, [bitmap], 1), ("@@", [None], 2)]:
        assert listed(loaded.tokenize(prompt, bitmaps, code)) == []
    assert len(errors) == 3


def test_image_positions_and_size_bounds(load, errors):
    loaded = load("qwen3_vl", image_min_tokens=4, image_max_tokens=24)
    for size, (columns, rows) in [((160, 96), (5, 3)), ((640, 960), (4, 6)), ((8, 8), (2, 2))]:
        bitmap = loaded.own(mt.mtmd_bitmap_init(*size, None), mt.mtmd_bitmap_free)
        (chunk,) = media_of(loaded.tokenize(MARKER, [bitmap]))
        image, count = mt.mtmd_input_chunk_get_tokens_image(chunk), columns * rows
        assert mt.mtmd_image_tokens_get_nx(image) == columns
        assert mt.mtmd_image_tokens_get_ny(image) == rows
        assert mt.mtmd_image_tokens_get_n_tokens(image) == count
        assert mt.mtmd_image_tokens_get_n_pos(image) == max(columns, rows)
        found = (mt.mtmd_decoder_pos * count)()
        mt.mtmd_helper_image_get_decoder_pos(image, 10, found)
        wanted = [(10, 10 + y, 10 + x, 0) for y in range(rows) for x in range(columns)]
        assert [(at.t, at.y, at.x, at.z) for at in found] == wanted
    assert mt.mtmd_image_tokens_get_decoder_pos(image, 10, count).t == 0 and len(errors) == 1


def saved(chunk):
    size = ctypes.c_size_t()
    assert mt.mtmd_input_chunk_save(chunk, None, 0, ctypes.byref(size)) == 0
    buffer = ctypes.create_string_buffer(size.value)
    assert mt.mtmd_input_chunk_save(chunk, buffer, size.value - 1, None) == -1
    assert mt.mtmd_input_chunk_save(chunk, buffer, size.value, None) == 0
    return buffer.raw


def test_chunks_are_copied_and_saved(load, media, errors):
    loaded = load("qwen3_vl")
    with contextlib.ExitStack() as loaded.stack:
        chunks = loaded.tokenize(MARKER, [loaded.bitmap(media / "wide.png")])
        wanted, rows = [described(it) for it in listed(chunks)], loaded.rows(listed(chunks)[1])
        copies = [mt.mtmd_input_chunk_copy(chunk) for chunk in listed(chunks)]
    assert [described(copy) for copy in copies] == wanted
    assert np.array_equal(loaded.rows(copies[1]), rows)
    for copy in copies:
        blob = saved(copy)
        again = mt.mtmd_input_chunk_load(blob, len(blob))
        assert described(again) == described(copy)
        assert mt.mtmd_encode_chunk(loaded.ctx, again) == (0 if text_of(again) else 1)
        for at in range(len(blob)):
            flipped = blob[:at] + bytes([blob[at] ^ 2]) + blob[at + 1 :]
            assert not mt.mtmd_input_chunk_load(flipped, len(blob))
            assert not mt.mtmd_input_chunk_load(blob, at)
        mt.mtmd_input_chunk_free(again)
        mt.mtmd_input_chunk_free(copy)
    assert any("version 3" in line for line in errors)
    assert not any("internal" in line for line in errors)


def test_chunks_for_testing_bindings(errors):
    chunks = mt.mtmd_test_create_input_chunks()
    wanted = [[TEXT, 5, 5, None, [1, 2, 3, 4, 5]], [IMAGE, 16, 16, b"image_1", []]]
    assert [described(chunk) for chunk in listed(chunks)] == wanted
    assert not mt.mtmd_input_chunks_get(chunks, 2) and len(errors) == 1
    mt.mtmd_input_chunks_free(chunks)


def test_a_batch_gives_each_chunks_own_rows(load, media, errors):
    loaded = load("idefics3", batch_max_tokens=40)
    chunks = loaded.tokenize(MARKER, [loaded.bitmap(media / "wide.png")])
    tiles, batch = media_of(chunks), loaded.own(mt.mtmd_batch_init(loaded.ctx), mt.mtmd_batch_free)
    assert mt.mtmd_batch_encode(batch) == 1
    added = [mt.mtmd_batch_add_chunk(batch, it) for it in [listed(chunks)[0], *tiles[:3]]]
    assert added == [1, 0, 0, 2]
    assert not mt.mtmd_batch_get_output_embd(batch, tiles[0])
    assert mt.mtmd_batch_encode(batch) == 0
    assert not mt.mtmd_batch_get_output_embd(batch, tiles[2]) and len(errors) == 4
    rows = [loaded.rows(tile, mt.mtmd_batch_get_output_embd(batch, tile)) for tile in tiles[:2]]
    assert not np.array_equal(*rows) and np.array_equal(rows[0], loaded.rows(tiles[0]))
    assert mt.mtmd_encode(loaded.ctx, mt.mtmd_input_chunk_get_tokens_image(tiles[1])) == 0
    assert np.array_equal(rows[1], loaded.rows(tiles[1], mt.mtmd_get_output_embd(loaded.ctx)))


def test_chunks_are_decoded_one_by_one(load, media):
    loaded = load("qwen3_vl", image_min_tokens=12, image_max_tokens=24)
    chunks = loaded.tokenize(f"See {MARKER} now", [loaded.bitmap(media / "wide.png")])
    wanted = loaded.decode_by_hand(chunks)[-1]
    (before, image, after), end, seen = listed(chunks), ll.llama_pos(), []
    rows = loaded.rows(image)

    @mt.mtmd_helper_post_decode_callback
    def note(batch, _):
        count = batch.n_tokens
        seen.append((count, batch.seq_id[count - 1][0], batch.embd[0], batch.pos[2 * count]))
        return 0

    def single(chunk):
        rest = (end.value, 1, 5, True, ctypes.byref(end))
        return mt.mtmd_helper_eval_chunk_single(loaded.ctx, loaded.lctx, chunk, *rest)

    def encoded(chunk, callback):
        rest = (pointer(rows, ctypes.c_float), end.value, 1, 5, ctypes.byref(end), callback, None)
        return mt.mtmd_helper_decode_image_chunk(loaded.ctx, loaded.lctx, chunk, *rest)

    assert [single(before), encoded(before, NO_CALLBACK)] == [0, -1]
    start, columns = (
        end.value,
        mt.mtmd_image_tokens_get_nx(mt.mtmd_input_chunk_get_tokens_image(image)),
    )
    assert [encoded(image, note), single(after)] == [0, 0]
    assert end.value == mt.mtmd_helper_get_n_pos(chunks) < mt.mtmd_helper_get_n_tokens(chunks)
    assert np.array_equal(loaded.logits(), wanted)
    firsts = range(0, len(rows), 5)
    assert seen == [(len(rows[at:][:5]), 1, rows[at, 0], start + at % columns) for at in firsts]
    assert single(image) == 0
    assert encoded(image, mt.mtmd_helper_post_decode_callback(lambda *_: 7)) == 7


def test_failed_decodes_leave_the_context_usable(load, media, errors):
    loaded = load("idefics3")
    bitmap = loaded.bitmap(media / "square.png")
    chunks = loaded.tokenize(MARKER, [bitmap])
    for fields in [{"n_batch": 0}, {"sequence": 9999}, {"start": -1}, {"start": 2**31 - 2}]:
        assert loaded.evaluate(chunks, **fields)[0] == -1
    assert len(errors) == 4
    code, end = loaded.evaluate(loaded.tokenize(MARKER * 20, [bitmap] * 20), n_batch=512)
    assert code == 1 and end == ll.llama_memory_seq_pos_max(ll.llama_get_memory(loaded.lctx), 0) + 1
    other = load("qwen3_vl")
    assert mt.mtmd_encode_chunk(other.ctx, media_of(chunks)[0]) == 1
    other.lctx = loaded.lctx
    assert other.evaluate(chunks)[0] == -1
    loaded.clear()
    assert loaded.evaluate(chunks) == (0, mt.mtmd_helper_get_n_pos(chunks))


def read_all(loaded, video):
    """Texts, and frames as bitmaps."""
    items, bitmap, text = [], ctypes.c_void_p(), ctypes.c_char_p()
    outputs = ctypes.byref(bitmap), ctypes.byref(text)
    while (code := mt.mtmd_helper_video_read_next(video, *outputs)) == 0:
        assert bool(bitmap) != bool(text)
        items.append(text.value or loaded.own(bitmap.value, mt.mtmd_bitmap_free))
        libc.free(text)
    assert code == -1
    return items


def test_video_gives_ffmpegs_frames(load, media, errors, tmp_path):
    loaded, clip = load("idefics3"), media / "clip.mkv"
    command = ["ffmpeg", "-v", "error", "-i", clip, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    frames = np.frombuffer(subprocess.check_output(command), np.uint8).reshape(5, -1)
    for fps, interval, wanted in [
        (4, 5000, [0, b"[0m0.00s]", 0, 1, 1, 2, 2, 3, 3, 4, 4]),
        (0, 1000, [0, b"[0m0.00s]", 1, 2, b"[0m1.00s]", 3, 4, b"[0m2.00s]"]),
        (1, 0, [0, 2, 4]),
    ]:
        video = loaded.video(clip, fps_target=fps, timestamp_interval_ms=interval)
        info = mt.mtmd_helper_video_get_info(video)
        count = sum(isinstance(item, int) for item in wanted)
        assert (info.width, info.height, info.fps, info.n_frames) == (96, 64, fps or 2, count)
        found = [data_of(it) if isinstance(it, int) else it for it in read_all(loaded, video)]
        wanted = [frames[it].tobytes() if isinstance(it, int) else it for it in wanted]
        assert found == [b"Video:", *wanted]
    for fields, cause in [
        ({"ffmpeg_bin_dir": bytes(tmp_path)}, "ffprobe"),
        ({"fps_target": 1e9}, "rate"),
    ]:
        params = changed(mt.mtmd_helper_video_init_params_default(), **fields)
        assert not mt.mtmd_helper_video_init(loaded.ctx, bytes(clip), params)
        assert cause in errors.pop()


def test_lazy_frames_pair_up_as_in_the_models_own_video(load, media):
    loaded = load("qwen3_vl", image_min_tokens=4)
    video = loaded.video(media / "clip.mkv", fps_target=0, timestamp_interval_ms=0)
    lazy = loaded.lazy(lambda _at, _data, *outputs: mt.mtmd_helper_video_read_next(video, *outputs))
    found = media_of(loaded.tokenize(MARKER, [lazy]))
    wanted = media_of(loaded.tokenize(MARKER, [loaded.bitmap(media / "clip.mkv")]))
    assert [mt.mtmd_input_chunk_get_id(chunk) for chunk in found] == [b"series"] * 3
    for one, other in zip(found, wanted, strict=True):
        assert np.array_equal(loaded.rows(one), loaded.rows(other))


def test_a_model_without_a_video_layout_gets_frames(load, media):
    loaded, image = load("gemma3-vision"), "\n\n<start_of_image>□<end_of_image>\n\n"
    chunks = loaded.tokenize(MARKER * 2, [loaded.bitmap(media / "clip.mkv")] * 2)
    assert loaded.spelled(chunks) == f"Video:{image}[0m0.00s]{image * 9}" * 2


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


def test_null_pointers_give_one_error_each(errors):
    harmless = (
        "_free",
        "_default",
        "default_marker",
        "log_set",
        "can_chat",
        "chunks_init",
        "test_",
    )
    for name, function in vars(mt).items():
        kinds = None if isinstance(function, type) else getattr(function, "argtypes", None)
        if kinds and name.startswith("mtmd_") and not any(part in name for part in harmless):
            function(*[kind() for kind in kinds])
            assert name.removesuffix("_wrapper") in errors.pop() and not errors
        elif name.endswith("_free") and "gen_audio" not in name:
            function(None)
