"""The fit of the cost model, on times that were made up from known costs."""

import fit_costs
import pytest

import opreg
from benchmarks.random_layers import random_layers
from opreg_numba._target.costs import Costs
from opreg_numba._target.cpu import CPUS

CPU = CPUS[1]
TRUE_COSTS = CPU.costs._replace(transposed_vector=9.0, pointwise_fma=1.0, row_fma=1.2)


def made_up_samples(layers):
    with opreg.config(num_threads=1):
        for number, layer in enumerate(layers):
            shapes = (spec.shape for spec in layer.problem.inputs.values())
            problem = opreg.explain(layer.operator, *shapes, **layer.params).problem
            for sample in fit_costs.contenders(number, problem, CPU):
                if not sample.algorithm.is_transform:  # which takes longest to plan
                    yield sample._replace(seconds=sample.cycles(TRUE_COSTS) / 3e9 + 1e-6)


def test_the_fit_predicts_layers_that_it_has_not_seen():
    layers = random_layers(70)
    seen, unseen = list(made_up_samples(layers[:45])), list(made_up_samples(layers[45:]))
    fitted = fit_costs.fit(seen, CPU.costs, steps=5)
    assert fit_costs.judge(unseen, CPU.costs)[0] > 0.05
    assert fit_costs.judge(unseen, fitted)[0] < 0.02
    assert fitted.pointwise_fma / fitted.fma == pytest.approx(1.0 / 0.53, rel=0.15)
    assert fitted.distance == CPU.costs.distance  # no sample bears on it


def test_the_printed_record_can_be_pasted():
    names = {"Costs": Costs}
    exec(fit_costs.as_source("NEW", TRUE_COSTS), names)
    assert names["NEW"] == TRUE_COSTS


def test_a_real_measurement_times_each_contender():
    samples = fit_costs.measure(seconds=1e-3, seed=0)
    assert samples
    assert all(sample.layer == 0 and sample.seconds > 0 for sample in samples)


@pytest.mark.parametrize("seconds", ["0", "nan", "-1"])
def test_a_useless_budget_is_refused(seconds, capsys):
    with pytest.raises(SystemExit):
        fit_costs.main(["--seconds", seconds])
    assert "must be a positive number" in capsys.readouterr().err
