"""Loading an encoder, what it says of itself, and null pointers."""

from encoders import MARKER, changed
from llama_cpp import mtmd_cpp as mt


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
