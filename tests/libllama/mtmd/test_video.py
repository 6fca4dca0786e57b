"""Videos as series of frames, against FFmpeg."""

import ctypes
import subprocess

import numpy as np
from encoders import MARKER, as_buffer, changed, data_of, libc, media_of
from llama_cpp import mtmd_cpp as mt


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
