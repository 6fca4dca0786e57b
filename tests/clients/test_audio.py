"""Speech through whisper-tiny's real encoder, and a tiny Qwen2-Audio through the server.

Needs espeak-ng, ffmpeg, and the `hear` example, which `cargo test --workspace` builds.
"""

import base64
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
from conftest import ROOT
from sdks import openai_client
from transformers import WhisperFeatureExtractor, WhisperModel

from make_fixtures import audio as fixtures
from servers import serving

WHISPER = "openai/whisper-tiny"
HEAR = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/examples/hear"
TINY = ROOT / "tests/fixtures/qwen2_audio"
SENTENCE = "The mill stood where the river narrowed, and for two centuries it ground the wheat. "
# How ffmpeg makes each file of the sentence. `spoken.wav` is espeak-ng's own, at 22,050 Hz.
FORMATS = {
    "plain.wav": ["-ar", "16000"],
    "telephone.wav": ["-ar", "8000", "-c:a", "pcm_mulaw"],
    "studio.wav": ["-ar", "96000", "-c:a", "pcm_s24le", "-rf64", "always"],
    "stereo.flac": ["-ar", "48000", "-af", "pan=stereo|c0=c0|c1=0.5*c0"],
    "stereo.mp3": ["-ar", "44100", "-ac", "2", "-q:a", "4"],
    "narrow.mp3": ["-b:a", "32k", "-write_xing", "0"],
}


@pytest.fixture(scope="module")
def whisper():
    return WhisperModel.from_pretrained(WHISPER, dtype=torch.float32).encoder.eval()


@pytest.fixture(scope="module")
def heard(whisper, tmp_path_factory):
    """A folder of sounds, with our features and rows from a Qwen2-Audio around that encoder."""
    folder, config = tmp_path_factory.mktemp("speech"), whisper.config
    audio = {name: getattr(config, name) for name in fixtures.TINY}
    model = fixtures.create(audio, fixtures.TEXT | {"hidden_size": config.d_model})
    model.model.audio_tower.load_state_dict(whisper.state_dict())
    identity = {"weight": torch.eye(config.d_model), "bias": torch.zeros(config.d_model)}
    model.model.multi_modal_projector.linear.load_state_dict(identity)
    model.save_pretrained(folder / "model")
    fixtures.write_processor(folder / "model", config.num_mel_bins, 30)

    spoken = fixtures.speak(SENTENCE)
    (folder / "spoken.wav").write_bytes(spoken)
    for name, arguments in FORMATS.items():
        fixtures.ffmpeg(spoken, *arguments, folder / name)
    fixtures.ffmpeg(fixtures.speak(SENTENCE * 8), "-ar", "16000", "-t", "32", folder / "long.wav")
    files = [folder / name for name in [*FORMATS, "spoken.wav", "long.wav"]]
    subprocess.run([HEAR, folder / "model", *files], check=True)
    return folder


def ours(folder, name, stretch=0):
    """The last frame is only what the convolution sees beyond the sound."""
    mel, rows = (np.fromfile(folder / f"{name}.{stretch}.{it}", "<f4") for it in ["mel", "rows"])
    return mel.reshape(80, -1)[:, :-1], rows.reshape(-1, 384)


def theirs(whisper, samples):
    """Whisper's own layers with the padding hidden, and positions paired as Qwen2-Audio does."""
    extractor = WhisperFeatureExtractor.from_pretrained(WHISPER)
    inputs = extractor(
        samples, sampling_rate=16000, return_attention_mask=True, return_tensors="pt"
    )
    positions = (inputs.attention_mask.sum().item() + 1) // 2
    states = []
    hooks = [
        whisper.layers[0].register_forward_pre_hook(lambda _, x: (x[0][:, :positions], *x[1:])),
        whisper.layer_norm.register_forward_pre_hook(lambda _, x: states.append(x[0][0])),
    ]
    with torch.inference_mode():
        whisper(inputs.input_features)
        for hook in hooks:
            hook.remove()
        rows = whisper.layer_norm(states[0].unfold(0, 2, 2).mean(-1))
    return inputs.input_features[0, :, : 2 * positions].numpy(), rows.numpy()


def compare(heard, whisper, name, stretch=0):
    """Each feature's error, and that of all rows relative to their size."""
    samples = fixtures.windows((heard / name).read_bytes(), 30)[stretch]
    (mel, rows), (their_mel, their_rows) = ours(heard, name, stretch), theirs(whisper, samples)
    assert (mel.shape, rows.shape) == (their_mel.shape, their_rows.shape)
    errors = np.abs(mel - their_mel), np.linalg.norm(rows - their_rows) / np.linalg.norm(their_rows)
    print(
        f"{name}: mel {errors[0].mean():.1e}, at worst {errors[0].max():.1e}; rows {errors[1]:.1e}"
    )
    return errors


@pytest.mark.parametrize(("name", "stretch"), [("plain.wav", 0), ("long.wav", 0), ("long.wav", 1)])
def test_speech_at_16_khz_has_whispers_features_and_states(heard, whisper, name, stretch):
    mel, rows = compare(heard, whisper, name, stretch)
    assert mel.max() < 1e-3
    assert rows < 1e-3


@pytest.mark.parametrize("name", ["spoken.wav", *list(FORMATS)[1:]])
def test_other_formats_and_rates_agree_with_ffmpeg_and_soxr(heard, whisper, name):
    mel, rows = compare(heard, whisper, name)
    assert mel.mean() < 2e-3
    assert rows < 0.02


def part(sound, label="wav"):
    data = base64.b64encode(sound).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": label}}


@pytest.mark.parametrize(
    "files", [[TINY / "hf"], [TINY / "model.gguf", "--mmproj", TINY / "mmproj.gguf"]]
)
def test_the_server_has_transformers_ids_and_scores(binary, files):
    expected = json.loads((TINY / "expected.json").read_text())
    long, word = ((TINY / name).read_bytes() for name in ["long.flac", "word.wav"])
    with serving([binary, "serve", *files]) as server, openai_client(server) as client:

        def ask(*parts):
            content = [*parts, {"type": "text", "text": expected["question"]}]
            return client.chat.completions.create(
                model=client.models.list().data[0].id,
                messages=[{"role": "user", "content": content}],
                max_tokens=1,
                extra_body={"return_token_ids": True, "prompt_logprobs": 0},
            ).choices[0]

        for bad, reason in [(word[:2000], "cut off"), (b"GIF89a", "not a WAV, MP3 or FLAC")]:
            with pytest.raises(openai.BadRequestError, match=reason):
                ask(part(bad))
        choice = ask(part(long, "flac"), part(word))
    assert choice.message.prompt_token_ids == expected["tokens"]
    entries = zip(expected["tokens"][1:], choice.prompt_logprobs[1:], strict=True)
    scores = [entry[str(token)]["logprob"] for token, entry in entries]
    assert np.abs(np.subtract(scores, expected["logprobs"])).mean() < 0.005
