import math

import numpy as np

from operations.case import Case


def philox(shape, key, low=0, high=0, rounds=10):
    words = []
    for block in range(-(-math.prod(shape) // 4)):
        counter = (int(high) << 64) + int(low) + block
        c = [counter >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)]
        k = [int(key) & 0xFFFFFFFF, int(key) >> 32]
        for _ in range(rounds):
            p, q = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
            c = [w & 0xFFFFFFFF for w in (q >> 32 ^ c[1] ^ k[0], q, p >> 32 ^ c[3] ^ k[1], p)]
            k = [k[0] + 0x9E3779B9, k[1] + 0xBB67AE85]
        words += c
    return np.array(words[: math.prod(shape)], np.uint32).reshape(shape)


def uniform(shape, key, low=0, high=0, rounds=10, dtype=np.float32):
    steps = 1 << np.finfo(dtype).nmant
    return (philox(shape, key, low, high, rounds).astype(np.int64) % steps / steps).astype(dtype)


def normal(shape, key):
    count = math.prod(shape)
    u = uniform(((count + 1) // 2, 2), key).astype(np.float64)
    points = np.sqrt(-2 * np.log(1 - u[:, 0])) * np.exp(2j * np.pi * u[:, 1])
    return points.view(np.float64)[:count].reshape(shape).astype(np.float32)


def categorical(logits, key):
    return np.argmax(logits - np.log(-np.log(uniform(logits.shape, key) + 2.0**-24)), -1)


CASES = [
    *(
        Case("random_bits", ((size,), 2**63 + 5, 2**64 - 9, 3), expected=philox)
        for size in (0, 1, 47, 301)
    ),
    Case(
        "random_bits",
        ((3, 70), np.array(7), np.array(2**32 - 20), np.array(1, np.int32), 7),
        expected=philox,
    ),
    Case("random_uniform", ((5, 33), 1234), expected=uniform),
    Case("random_uniform", ((), 1, 2, 3), expected=uniform),
    Case("random_uniform", ((65,), 1, 2, 3, 7, np.float16), expected=uniform),
    Case("random_normal", ((7, 9), 5), expected=normal, tolerance=1e-5),
    Case(
        "random_categorical",
        (np.random.default_rng(11).standard_normal((50, 7), np.float32), 3),
        expected=categorical,
    ),
]
