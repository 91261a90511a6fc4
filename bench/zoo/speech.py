"""Models that hear and speak."""

import json
from functools import partial

import numpy as np

from bench.zoo.files import download, exported
from bench.zoo.model import Feeds, Model
from bench.zoo.peer import Peer

PIPER_VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

GREETING = "həlˈoʊ wˈɜːld."  # noqa: RUF001
SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


def sounds(batch: int, samples: int) -> Feeds:
    """Rising tones over noise, at 16 kHz."""
    seconds = np.arange(samples) / 16000
    pitches = 200 * np.arange(1, batch + 1)[:, None] * (1 + seconds)
    noise = np.random.default_rng(0).standard_normal((batch, samples))
    return {"input_values": (np.sin(2 * np.pi * pitches * seconds) + noise / 2).astype(np.float32)}


def spectrograms(batch: int) -> Feeds:
    """Whisper takes 30 seconds, no more and no less."""
    values = np.random.default_rng(0).standard_normal((batch, 80, 300), np.float32)
    return {"input_features": values.repeat(10, axis=2) / 3}


def whisper_decoder_inputs(batch: int, length: int) -> Feeds:
    [encoded] = Peer(WHISPER_ENCODER.file()).run(None, spectrograms(batch))
    ids = np.random.default_rng(0).integers(0, 50000, (batch, length))
    ids[:, :4] = [50258, 50259, 50359, 50363]  # Start, English, transcribe, no timestamps.
    return {"input_ids": ids, "encoder_hidden_states": encoded}


def piper_inputs(phonemes: str) -> Feeds:
    repository, voice = PIPER_VOICE
    table = json.loads(download(repository, f"{voice}.json").read_bytes())["phoneme_id_map"]
    ids = [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]
    return {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([0, 1, 0], np.float32),  # Noise, length, and the noise in durations.
    }


WHISPER_ENCODER = Model(
    "whisper-tiny encoder",
    partial(exported, "whisper-tiny", "encoder.onnx"),
    {"1 x 30 s": partial(spectrograms, 1), "2 x 30 s": partial(spectrograms, 2)},
    tolerance=5e-4,  # ONNX Runtime is itself 1e-4 from the result in f64.
)
WHISPER_DECODER = Model(
    "whisper-tiny decoder",
    partial(exported, "whisper-tiny", "decoder.onnx"),
    {
        "1 x 4 tokens": partial(whisper_decoder_inputs, 1, 4),
        "2 x 23 tokens": partial(whisper_decoder_inputs, 2, 23),
    },
)
WAV2VEC2 = Model(
    "wav2vec2-base",
    partial(exported, "wav2vec2-base"),
    {"1 x 3 s": partial(sounds, 1, 48000), "2 x 0.7 s": partial(sounds, 2, 11111)},
)
PIPER = Model(
    "piper ljspeech",
    partial(download, *PIPER_VOICE),
    {"2 words": partial(piper_inputs, GREETING), "9 words": partial(piper_inputs, SENTENCE)},
    tolerance=2e-3,  # ONNX Runtime differs from itself by 1e-4 when its optimiser is turned off.
)
MODELS = [WHISPER_ENCODER, WHISPER_DECODER, WAV2VEC2, PIPER]
