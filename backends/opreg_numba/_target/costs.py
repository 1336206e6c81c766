"""What each step of a kernel costs on one CPU, for the formulas that estimate a plan's time.

Times are in cycles of one core, and a vector is one register's worth of numbers.
`python -m tools.fit_costs` measures them on a new CPU.
"""

from typing import NamedTuple


class Costs(NamedTuple):
    """The numbers of the cost model. Each is in cycles, unless its comment says otherwise."""

    # Getting started.
    task: float
    hand_off: float  # to share a job with other threads
    straggler: float  # the part of a task by which the last thread finishes late
    numpy_calls: float  # for a few calls of NumPy
    numpy_phase: float  # to interleave one phase of a subpixel kernel's result

    # One term of a sum, on one vector.
    fma: float  # a multiply-add in the gather tile, with its share of the loop around it
    lanewise_fma: float  # the same in a depthwise layer, where each needs a load of its own
    pointwise_fma: float
    row_fma: float
    distance: float  # Adder's difference, magnitude and sum
    signed: float  # its gradient's difference, sign and product
    fma_latency: float  # until a sum can take its next term
    row_latency: float  # the same in the row tile, where only a few sums are under way at a time

    # A typical elementwise formula on one vector, from the second cache. The fit leaves it alone.
    elementwise_vector: float

    # The gather tile.
    panel: float  # to start on a panel
    tile: float  # to enter a tile and leave it
    tile_load: float
    tile_vector: float  # for each vector that it stores

    # The matrix tile, which sums 32 rows by 32 filters. The fit leaves these alone.
    matrix_step: float  # for 32 terms, in three products
    matrix_block: float  # to start the sums, and to finish and store them
    split_line: float  # to split 32 values
    # The paired tile. The fit leaves these alone.
    paired_fma: float  # for each term of a sum, on one vector
    paired_tile: float  # to enter a tile and leave it
    paired_row: float  # to judge a row of the data
    paired_term: float  # to measure and scale one of its values

    # The row tile and the strip tile.
    sweep: float  # to start on a row of tiles
    strip: float  # to start on a strip of taps
    row_tile: float  # to enter a tile and leave it
    row_store: float
    row_weight: float  # to load one weight into all lanes
    unaligned_load: float
    strip_load: float

    # Winograd.
    product: float  # to start on one matrix product
    weight_line: float  # for each line of weights that a box reads, even from the second cache
    unstaged_line: float  # for each line of an array that a transform uses in place
    spilled_spectrum_line: float  # more than `l2_line`, if the spectra overflow the second cache
    transform: float  # to start on one tile
    transform_value: float  # for each value into or out of one line of a tile
    transform_term: float  # for each entry of the matrix

    # Copying to and from scratch.
    copy: float  # to start on a box
    copy_run: float  # to start on a run of neighbouring elements
    transposed_run: float  # to start on a run of squares to transpose
    copied_element: float
    copied_vector: float
    transposed_vector: float
    plane: float  # to start reading another channel of a channels-first array
    plane_vector: float  # for each vector read from it
    far_run: float  # to start on another run of an array that outgrows the caches
    numpy_element: float  # in NumPy's strided copy
    partial_sum_byte: float  # to add up the threads' parts of a weight's gradient

    # Packing a weight.
    packing: float  # to start on a panel
    packed_vector: float  # where the filters already lie side by side
    packed_byte: float  # to write it
    packing_job_byte: float  # for everything, in the rough estimate that sizes a packing job

    # The fraction by which work slows down once its data overflows the cache it was planned for.
    spilled_moves: float
    spilled_products: float
    spilled_rows: float
    spilled_source: float
    spilled_sums: float
    strip_conflicts: float  # for each doubling of the loads that share a set

    # Waiting for memory.
    l2_line: float  # for a line of a spectrum that comes from the second cache
    l3_line: float  # more, if that overflows too
    l3_bytes_per_cycle: float
    memory_bytes_per_cycle: float
    unhidden: float  # the fraction of a wait that arithmetic fails to hide
    write: float  # how many times longer a write takes than a read


# Fitted by least squares to the times of every kernel on a few hundred random layers.
ZEN3 = Costs(
    task=200,
    hand_off=25_000,
    straggler=0.05,
    numpy_calls=15_000,
    numpy_phase=5000,
    fma=0.53,
    lanewise_fma=0.65,
    pointwise_fma=0.51,
    row_fma=0.53,
    distance=0.8,
    signed=2.0,
    fma_latency=4,
    row_latency=4.6,
    elementwise_vector=8,
    panel=100,
    tile=27,
    tile_load=0.55,
    tile_vector=0.5,
    matrix_step=242,
    matrix_block=400,
    split_line=10,
    paired_fma=0.44,
    paired_tile=40,
    paired_row=30,
    paired_term=0.4,
    sweep=30,
    strip=1.0,
    row_tile=8,
    row_store=1.5,
    row_weight=0.5,
    unaligned_load=1.0,
    strip_load=1.1,
    product=20,
    weight_line=0.4,
    unstaged_line=2,
    spilled_spectrum_line=0.7,
    transform=4.0,
    transform_value=0.3,
    transform_term=0.3,
    copy=60,
    copy_run=2,
    transposed_run=3,
    copied_element=1.3,
    copied_vector=1.5,
    transposed_vector=3.5,
    plane=20,
    plane_vector=1.0,
    far_run=150,
    numpy_element=3,
    partial_sum_byte=0.25,
    packing=100,
    packed_vector=2,
    packed_byte=0.05,
    packing_job_byte=0.2,
    spilled_moves=0.2,
    spilled_products=0.07,
    spilled_rows=0.2,
    spilled_source=0.15,
    spilled_sums=0.5,
    strip_conflicts=0.55,
    l2_line=0.25,
    l3_line=2.9,
    l3_bytes_per_cycle=26,
    memory_bytes_per_cycle=6,
    unhidden=0.3,
    write=1.4,
)

# Fitted in the same way, starting from those. Zen 4 takes two cycles for a 512-bit vector, so its
# unit is a pair of cycles, and what is not vector arithmetic counts for less.
ZEN4 = ZEN3._replace(
    lanewise_fma=0.87,
    pointwise_fma=0.54,
    tile=9.4,
    tile_vector=0.47,
    row_store=1.1,
    strip_load=1.3,
    product=17,
    transform_term=0.41,
    copied_element=1.4,
    copied_vector=1.2,
    transposed_vector=2.1,
    plane=18,
    numpy_element=1.5,
    packed_byte=0.18,
    spilled_sums=0.25,
    l3_bytes_per_cycle=30,
    memory_bytes_per_cycle=4.8,
    unhidden=0.23,
    write=0.76,
)

# Not fitted. Its plain products run at Zen 4's speed, but a core gets a third as much from the
# third cache. The matrix tile's costs above are its own, from the times of eight products in C.
EMERALD_RAPIDS = ZEN4._replace(l3_bytes_per_cycle=10)
