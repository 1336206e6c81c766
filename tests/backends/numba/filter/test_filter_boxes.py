import numpy as np
from filter_cases import calls

import opreg


def test_each_row_of_the_cpu_table_agrees_with_numpy(cpu):
    for operator, inputs, params in calls():
        want = opreg.invoke(operator, *inputs, backend="numpy", **params)
        with opreg.config(backend="row", num_threads=2):
            got = opreg.invoke(operator, *inputs, **params)
        np.testing.assert_array_equal(got, want, err_msg=f"{inputs[0].shape} {params}")
