"""The convolutions' chunking rule: each chunk of the output is a sum of small convolutions."""

from collections.abc import Mapping, Sequence
from itertools import product

from opreg import Problem
from opreg._operators.common.chunking import Box, folds_into, plan_of, selected
from opreg._operators.common.windows import laid_out
from opreg._operators.convolution.chunking.loops import split_loops
from opreg._operators.convolution.chunking.receptive_fields import (
    ReceptiveField,
    field_of_result,
    fields_over_image,
)
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.roles import ROLES, Role
from opreg.chunking import ChunkPlan, ChunkSizes, Selection, Term


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the output along the chunks of the inputs, and list the small calls of each chunk."""
    g, output = Geometry.of(problem), ROLES[problem.operator].output
    (loops, spatial), mode = split_loops(problem, chunks), problem.params.get("pad_mode", "zeros")
    fields = {
        (axis, part): fields_over_image(g, axis, part, mode)
        if output == "image"
        else [field_of_result(g, axis, part, mode)]
        for axis, parts in enumerate(spatial)
        for part in parts
    }
    terms: dict[Box, list[Term]] = {}
    for step, place in product(product(*loops), product(*spatial)):
        box = _box(g, output, step, place)
        of_place = product(*(fields[at] for at in enumerate(place)))
        terms.setdefault(box, []).extend(_term(problem, box, step, each) for each in of_place)
    return plan_of(problem, terms)


def _box(g: Geometry, role: Role, step: Box, spatial: Sequence[range]) -> Box:
    """Return the part of an array that one step of the split loops touches."""
    batch, groups, filters, channels = step

    def flat(inner: range, size: int) -> range:
        return range(groups.start * size + inner.start, groups[-1] * size + inner.stop)

    if role == "weight":
        return laid_out(g.channels_last, flat(filters, g.filters), channels, map(range, g.kernel))
    members = flat(channels, g.channels) if role == "image" else flat(filters, g.filters)
    return laid_out(g.channels_last, batch, members, spatial)


def _term(problem: Problem, box: Box, step: Box, fields: tuple[ReceptiveField, ...]) -> Term:
    """Return the small call for one step of the loops, which adds to the chunk at `box`."""
    g, roles, (_, groups, filters, _) = Geometry.of(problem), ROLES[problem.operator], step
    batch, channels = selected(_box(g, "image", step, ()))
    image = laid_out(g.channels_last, batch, channels, [field.image for field in fields])
    pixels = [field.result for field in fields]
    reads = {
        name: image if role == "image" else selected(_box(g, role, step, pixels))
        for name, role in roles.inputs.items()
    }
    if "weight" in reads and len(problem.inputs["weight"].shape) > len(image):
        reads["weight"] = (Selection.of(groups), Selection.of(filters), *reads["weight"][1:])
    changes = {
        "pad": tuple(field.pad for field in fields),
        "num_group": len(groups),
        "num_filter": None,
        "data_shape": tuple(selection.length for selection in image),
        "adj": 0,
        "no_bias": None,
        "activation": None,
    }
    if problem.params.get("pad_mode", "zeros") != "zeros":
        changes |= {"pad_mode": "zeros", "data_dilate": 1}  # the selections hold pads and holes
    params = {name: changes.get(name, value) for name, value in problem.params.items()}
    return Term(reads, params, folds_into(box, image) if roles.output == "image" else None)
