"""Calls of `Filter` and `Polyphase` on both sides of the sizes of tiles, boxes and strands."""

import itertools

import numpy as np

# The data's shape, the kernel, and the passes.
FILTERS = [
    ((1,), (3,), None),
    ((129,), (40,), (0,)),
    ((150_001,), (5,), None),
    ((1, 65), (2, 3), None),
    ((301, 515), (5, 35), (0, 1)),
    ((300, 257), (4, 3), None),
    ((33, 50, 3), (3, 19, 1), (1, 0)),
    ((40, 41, 70), (2, 1, 3), None),
    ((9, 70, 3), (3, 2, 5), None),
    ((67, 3), (3, 9), (0, 1)),
]
# The data's shape, the axis, and the window.
MEANS = [((1301,), 0, 600), ((7, 531), 1, 9), ((2, 11, 1027), 1, 4), ((301, 3, 2), 1, 5)]


def calls():
    """Yield an operator, its inputs and its parameters. Every sum is exact."""
    random = np.random.default_rng(0)
    modes = ["constant", "replicate", "reflect", "symmetric", "circular"]
    for shape, kernel, passes in FILTERS:
        for dtype, sums in (("float32", "float32"), ("uint8", "float64")):
            data = random.integers(0, 9, shape).astype(dtype)
            weights = random.integers(
                -3, 4, sum(kernel[a] for a in passes) if passes else np.prod(kernel)
            )
            params = {"kernel": kernel, "start": [-(taps // 2) for taps in kernel], "sums": sums}
            params |= {"passes": passes, "modes": random.choice(modes, len(shape)).tolist()}
            yield "Filter", [data, weights.astype(sums)], params
            if passes:
                folds = [kernel[axis] % 2 * (-1) ** turn for turn, axis in enumerate(passes)]
                yield "Filter", [data, weights.astype(sums)], params | {"folds": folds}
    for (shape, axis, taps), dtype in itertools.product(MEANS, ("float32", "uint8")):
        data, kernel = random.integers(0, 9, shape).astype(dtype), [1] * len(shape)
        if dtype == "float32":
            data.flat[[3, -9]] = np.inf, -np.inf
        kernel[axis] = taps
        params = {"kernel": kernel, "start": [-(each // 2) for each in kernel], "passes": [axis]}
        yield "Filter", [data], params | {"modes": random.choice(modes, len(shape)).tolist()}
    for up, down, taps, count in [(1, 1, 1, 6144), (3, 2, 17, 12_288), (101, 300, 5, 7001)]:
        for pair, dtype in itertools.product(((), (2,)), ("float32", "float64")):
            data = random.integers(-9, 9, (2, (2 + (count - 1) * down) // up + taps, *pair))
            inputs = [a.astype(dtype) for a in (data, random.integers(-3, 4, (up, taps, *pair)))]
            yield "Polyphase", inputs, {"count": count, "down": down, "first": 2}
