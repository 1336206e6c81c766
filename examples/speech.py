"""Speak phonemes with a Piper voice and write a WAV, on opreg's ONNX Session."""

import argparse
import io
import json
import math
import sys
import time
import wave
from pathlib import Path

import numpy as np

try:
    import huggingface_hub as hub

    from opreg.interop.onnx import Session
except ImportError as error:
    sys.exit(f'This example needs {error.name}: run `pip install ".[onnx]"`.')

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PROBE_SECONDS = 5
# "Hello world. This voice runs on convolutions.", in eSpeak's IPA.
GREETING = "həlˈoʊ wˈɜːld. ðɪs vˈɔɪs ɹˈʌnz ˌɔn kˌɑːnvəlˈuːʃənz."  # noqa: RUF001


def download(filename: str) -> Path:
    if isinstance(cached := hub.try_to_load_from_cache(REPOSITORY, filename), str):
        return Path(cached)
    try:
        # Ask once first: with no network, the download itself would retry for a long time.
        hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, filename), timeout=PROBE_SECONDS)
        return Path(hub.hf_hub_download(REPOSITORY, filename))
    except Exception as error:  # its type depends on the HTTP client behind the hub's version
        sys.exit(f"Cannot download the voice from {REPOSITORY} ({type(error).__name__}).")


def phoneme_ids(phonemes: str, voice: dict) -> list[int]:
    """Encode phonemes as Piper expects: a start id, their ids and an end id, with gaps between."""
    table = voice["phoneme_id_map"]
    if unknown := sorted(set(phonemes) - set(table)):
        sys.exit(f"The voice has no phonemes {unknown}: give IPA, as `espeak-ng --ipa` prints it.")
    return [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]


def feeds_of(ids: list[int], scales: list[float]) -> dict[str, np.ndarray]:
    lengths = np.int64([len(ids)])
    return {"input": np.int64([ids]), "input_lengths": lengths, "scales": np.float32(scales)}


def as_wav(samples: np.ndarray, rate: int) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes(np.rint(np.clip(samples, -1, 1) * 32767).astype(np.int16).tobytes())
    return buffer.getvalue()


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("speech.wav"))
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--phonemes", default=GREETING, help="what to say, in IPA")
    source.add_argument("--ids", nargs="+", type=int, help="the same, as the voice's phoneme ids")
    parser.add_argument(
        "--scales",
        nargs=3,
        type=float,
        metavar=("NOISE", "LENGTH", "TIMING_NOISE"),
        help="default: the voice's own; 0 1 0 gives the same sound at every run",
    )
    arguments = parser.parse_args()
    if (scales := arguments.scales) and not (all(0 <= s < math.inf for s in scales) and scales[1]):
        parser.error("--scales takes finite numbers, none negative, and a LENGTH above 0")
    return arguments


def main() -> None:
    arguments = read_arguments()
    voice = json.loads(download(f"{VOICE}.json").read_bytes())
    ids = arguments.ids or phoneme_ids(arguments.phonemes, voice)
    if not all(0 <= number < voice["num_symbols"] for number in ids):
        sys.exit(f"The voice's phoneme ids run from 0 to {voice['num_symbols'] - 1}.")
    own_scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    session = Session(download(VOICE))

    print(f"Speaking {len(ids)} phoneme ids. A first run also compiles kernels...", flush=True)
    start = time.perf_counter()
    (audio,) = session.run(None, feeds_of(ids, arguments.scales or own_scales))
    seconds, rate = time.perf_counter() - start, voice["audio"]["sample_rate"]
    try:
        arguments.output.write_bytes(as_wav(audio.ravel(), rate))
    except OSError as error:
        sys.exit(f"Cannot write {str(arguments.output)!r}: {error.strerror}")
    print(f"Wrote {arguments.output}: {audio.size / rate:.2f} s of speech, in {seconds:.2f} s.")


if __name__ == "__main__":
    main()
