"""Models as sklearn-onnx writes them by default, against scikit-learn itself."""

import numpy as np
import pytest
from onnx_models import floats
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import opreg
from opreg.interop.onnx import Session

pytest.importorskip("onnxruntime")  # it has no wheels for the newest Python
pytestmark = pytest.mark.filterwarnings("ignore")  # scikit-learn's, of its own future

KNOWN, NEW = floats(90, 4), floats(20, 4)
NAMES = np.array(["ash", "élan", "oak"])
KINDS = (KNOWN[:, 0] > 0).astype(int) + (KNOWN[:, 1] > 0.5)


def results_of(model, known, wanted, new):
    from skl2onnx import to_onnx

    with opreg.config(backend="numpy"):  # the kernels have tests of their own
        session = Session(to_onnx(model.fit(known, wanted), known[:1]))
    return session.run(None, {session.get_inputs()[0].name: new})


def assert_classifies_alike(model, known, wanted, new):
    labels, chances = results_of(model, known, wanted, new)
    assert labels.tolist() == model.predict(new).tolist()
    assert [list(each) for each in chances] == [model.classes_.tolist()] * len(new)
    found = [list(each.values()) for each in chances]
    np.testing.assert_allclose(found, model.predict_proba(new), atol=1e-5)


@pytest.mark.parametrize("labels", [KINDS, NAMES[KINDS]], ids=["numbers", "names"])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, random_state=0),
        RandomForestClassifier(5, random_state=0),
        KNeighborsClassifier(3),
        GaussianNB(),
        MLPClassifier(8, max_iter=20, random_state=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_classifier_gives_labels_and_a_list_of_dicts(model, labels):
    assert_classifies_alike(model, KNOWN, labels, NEW)


def test_features_may_be_strings():
    model, known = make_pipeline(OneHotEncoder(), LogisticRegression()), NAMES[KINDS[:, None]]
    assert_classifies_alike(model, known, KINDS, known[:9])


def test_a_regressor():
    model = GradientBoostingRegressor(n_estimators=9, random_state=0)
    (found,) = results_of(model, KNOWN, KNOWN.prod(1), NEW)
    np.testing.assert_allclose(found[:, 0], model.predict(NEW), atol=1e-5)
