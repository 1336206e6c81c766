"""Says where the time of a model's run goes, for `opreg run --profile`."""

from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import Any

from opreg._cli.output import node_types, print_report, working_on
from opreg._util.tables import Table, duration

# A quick model is run several times, since another process may disturb any one run.
_MAX_RUNS, _ENOUGH_SECONDS = 10, 1.0


def measure(run: Callable[[], object]) -> dict[str, Any]:
    """Return the JSON for the fastest of a few runs. Steps and kernels come costliest first."""
    from opreg.interop.onnx._engine.profile import profiling

    runs: list[tuple[float, Any]] = []
    with working_on("profiling"):
        while len(runs) < _MAX_RUNS and sum(each[0] for each in runs) < _ENOUGH_SECONDS:
            with profiling() as timings:
                start = perf_counter()
                run()
                runs.append((perf_counter() - start, timings))
    whole, timings = min(runs, key=lambda each: each[0])
    steps = [timing.fields() for timing in timings.costliest_first()]
    seconds: dict[str, float] = {}
    calls: Counter[str] = Counter()
    for step in steps:
        seconds[step["kernel"]] = seconds.get(step["kernel"], 0) + step["seconds"]
        calls[step["kernel"]] += step["calls"]
    kernels = [
        {"kernel": kernel, "calls": calls[kernel], "seconds": seconds[kernel]}
        for kernel in sorted(seconds, key=seconds.__getitem__, reverse=True)
    ]
    return {"seconds": whole, "runs": len(runs), "steps": steps, "kernels": kernels}


def show(profile: dict[str, Any]) -> None:
    whole, steps = profile["seconds"], profile["steps"]

    def cost(entry: dict[str, Any]) -> tuple[str, ...]:
        return str(entry["calls"]), duration(entry["seconds"]), f"{entry['seconds'] / whole:.1%}"

    def row(step: dict[str, Any]) -> tuple[str, ...]:
        stands_for = node_types([node["op_type"] for node in step["nodes"]])
        return step["nodes"][0]["node"], stands_for, step["kernel"], *cost(step)

    costs = ("calls", "time", "share")
    header = ("node", "stands for", "kernel", *costs)
    print_report(Table(("", "by step:"), header, list(map(row, steps))))
    between = {"calls": "", "seconds": whole - sum(step["seconds"] for step in steps)}
    rows = [(each["kernel"], *cost(each)) for each in profile["kernels"]]
    rows.append(("between the steps", *cost(between)))
    heading = f"by kernel, in a run of {duration(whole)}, the fastest of {profile['runs']}:"
    print_report(Table(("", heading), ("kernel", *costs), rows))
