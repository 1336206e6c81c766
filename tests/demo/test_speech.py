"""The speech example. It needs the `onnx` and `peers` extras, and downloads the voice."""

import json
import socket
import wave
from pathlib import Path

import numpy as np
import onnxruntime
from processes import run

import speech


def speak(*arguments, **variables):
    return run(Path(speech.__file__), *arguments, **variables)


def test_the_wav_matches_onnx_runtime(tmp_path):
    done = speak(tmp_path / "speech.wav", "--scales", "0", "1", "0")
    assert done.returncode == 0, done.stderr
    with wave.open(str(tmp_path / "speech.wav")) as file:
        assert file.getframerate() == 22050
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32767
    voice = json.loads(speech.download(f"{speech.VOICE}.json").read_bytes())
    feeds = speech.feeds_of(speech.phoneme_ids(speech.GREETING, voice), [0, 1, 0])
    (expected,) = onnxruntime.InferenceSession(speech.download(speech.VOICE)).run(None, feeds)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(samples, expected.ravel(), rtol=0, atol=1e-3)


def test_with_no_download_there_is_one_line(tmp_path):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.getsockname()[1]}"}
        done = speak(tmp_path / "speech.wav", **hub, HF_HUB_CACHE=str(tmp_path))
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith("Cannot download")
    assert not (tmp_path / "speech.wav").exists()
