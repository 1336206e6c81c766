"""Trained models as people deploy them, and the requests that they serve. Each is downloaded."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.runtimes import Feeds

_MINILM = "Xenova/all-MiniLM-L6-v2"
_PIPER = "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def _sentences(count: int, longest: int) -> Feeds:
    """Draw sentences of tokens, padded to the longest as a tokenizer pads them."""
    random = np.random.default_rng(longest)
    lengths = np.append(random.integers(4, longest, count - 1), longest)
    mask = (np.arange(longest) < lengths[:, None]).astype(np.int64)
    tokens = random.integers(1000, 20_000, mask.shape) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def _phrase(length: int) -> Feeds:
    """Cut short or repeat the speech example's phrase, and turn the voice's noise off."""
    from examples import speech

    voice = json.loads(Path(_download(_PIPER, f"{_VOICE}.json")).read_bytes())
    first, *middle, last = speech.phoneme_ids(speech.GREETING, voice)
    return speech.feeds_of([first, *np.resize(middle, length - 2), last], [0, 1, 0])


class TrainedModel(NamedTuple):
    """A model, and a stream of requests that all differ in length.

    Attributes:
        request: Makes the feeds of one request, given its length.
        tolerance: How far from ONNX Runtime's a result may be, over the largest output.
    """

    name: str
    repository: str
    file: str
    request: Callable[[int], Feeds]
    lengths: Sequence[int]
    tolerance: float = 5e-5

    def build(self) -> bytes:
        return Path(self.path()).read_bytes()

    def path(self) -> str:
        return _download(self.repository, self.file)

    def feeds(self) -> Feeds:
        return self.request(self.lengths[len(self.lengths) // 2])

    def stream(self) -> list[Feeds]:
        return [self.request(int(n)) for n in np.random.default_rng(0).permutation(self.lengths)]


MINILM = TrainedModel(
    "MiniLM", _MINILM, "onnx/model.onnx", partial(_sentences, 1), range(6, 100, 4)
)
# It rounds every layer's input to a byte, so a last bit that differs can become a whole step.
MINILM_INT8 = MINILM._replace(name="MiniLM, int8", file="onnx/model_quantized.onnx", tolerance=0.15)
# The voice magnifies rounding.
PIPER = TrainedModel("Piper voice", _PIPER, _VOICE, _phrase, range(25, 110, 12), tolerance=5e-3)
TRAINED_MODELS = (
    MINILM,
    MINILM._replace(
        name="MiniLM, batches of 16", request=partial(_sentences, 16), lengths=range(20, 100, 12)
    ),
    MINILM_INT8,
    PIPER,
)
