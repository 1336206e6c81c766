"""Other people's packages that run on ONNX Runtime, each with a job as its users would give it.

A job's inputs are made ahead of time, from a seed. Its function imports the package, loads the
models, and returns the work. That gives what must be equal on both engines, and what must be close.
"""

import re
import textwrap
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.trained import MINILM, PIPER

Work = Callable[[Any], tuple[Any, list[np.ndarray]]]

_ROOT = Path(__file__).parents[1]
_RATE = 16_000


def _sentences(count: int, seed: int) -> list[str]:
    text = " ".join((_ROOT / "LICENSE").read_text().replace('"', "").split())
    clauses = [each for each in re.split(r"(?<=[.;,]) ", text) if 30 < len(each) < 200]
    return np.random.default_rng(seed).choice(clauses, count).tolist()


def _pages(seed: int) -> list[np.ndarray]:
    from PIL import Image, ImageDraw, ImageFont

    pages, random = [], np.random.default_rng(seed)
    for number in range(2):
        lines = [textwrap.wrap(each, 48)[0] for each in _sentences(8, seed + number)]
        page = Image.new("RGB", (int(random.integers(800, 1000)), 600), "white")
        font = ImageFont.load_default(28)
        ImageDraw.Draw(page).multiline_text((40, 40), "\n".join(lines), "black", font, spacing=30)
        pages.append(np.asarray(page))
    return pages


def _files(seed: int) -> list[bytes]:
    paths = sorted([*_ROOT.glob("docs/**/*.*"), *_ROOT.glob("benchmarks/*.py")])
    return [paths[at].read_bytes() for at in np.random.default_rng(seed).choice(len(paths), 100)]


def _voice() -> Any:
    from piper import PiperVoice

    PIPER._replace(file=f"{PIPER.file}.json").path()  # it looks for this beside the model
    return PiperVoice.load(PIPER.path())


def _spoken(voice: Any, sentence: str) -> np.ndarray:
    from piper import SynthesisConfig

    chunks = voice.synthesize(sentence, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


@cache
def _speech(seed: int) -> np.ndarray:
    """Return half a minute of sentences and pauses."""
    from scipy.signal import resample_poly

    voice = _voice()
    parts = [np.pad(_spoken(voice, each), (0, _RATE)) for each in _sentences(4, seed)]
    sound = resample_poly(np.concatenate(parts), _RATE, voice.config.sample_rate)
    return np.resize(sound, 30 * _RATE + 1000 * seed).astype(np.float32)


def _rapidocr() -> Work:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})

    def work(pages: list[np.ndarray]) -> Any:
        found = list(map(engine, pages))
        return [each.txts for each in found], [np.array(each.scores) for each in found]

    return work


def _fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    name = MINILM.repository
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    folder = snapshot_download(name, allow_patterns=[MINILM.file, "*.json"])
    model = TextEmbedding(name, specific_model_path=folder)
    return lambda sentences: (None, [np.stack(list(model.embed(sentences, batch_size=32)))])


def _piper() -> Work:
    voice = _voice()
    return lambda sentences: (None, [_spoken(voice, each) for each in sentences])


def _silero() -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    return lambda sound: (get_speech_timestamps(torch.from_numpy(sound), model), [])


def _faster_whisper() -> Work:
    from faster_whisper.vad import get_speech_timestamps

    return lambda sound: (get_speech_timestamps(sound, min_silence_duration_ms=300), [])


def _magika() -> Work:
    from magika import Magika

    magika = Magika()

    def work(files: list[bytes]) -> Any:
        found = list(map(magika.identify_bytes, files))
        return [str(each.output.label) for each in found], [np.array([f.score for f in found])]

    return work


def _openwakeword() -> Work:
    from openwakeword import Model

    model = Model()

    def work(sound: np.ndarray) -> Any:
        frames = model.predict_clip((sound * 20_000).astype(np.int16))
        woken = [[name for name, score in frame.items() if score > 0.5] for frame in frames]
        return woken, [model.preprocessor.feature_buffer]

    return work


class Package(NamedTuple):
    """A package and its job.

    Attributes:
        name: Its name on PyPI.
        tolerance: How far from ONNX Runtime's its numbers may be, over the largest.
    """

    name: str
    job: str
    inputs: Callable[[int], Any]
    load: Callable[[], Work]
    tolerance: float = 1e-4


PACKAGES = (
    Package("rapidocr", "reads two pages", _pages, _rapidocr),
    Package(
        "fastembed",
        "embeds 256 sentences with MiniLM",
        partial(_sentences, 256),
        _fastembed,
    ),
    # The voice magnifies rounding.
    Package("piper-tts", "speaks four sentences", partial(_sentences, 4), _piper, 2e-2),
    Package("silero-vad", "finds the speech in 30 s, chunk by chunk", _speech, _silero),
    Package("faster-whisper", "the same, in one batch", _speech, _faster_whisper),
    Package("openwakeword", "listens for wake words in 30 s", _speech, _openwakeword),
    Package("magika", "identifies 100 files", _files, _magika),
)
