"""The part of the kernel author's tutorial that downloads MiniLM."""

from test_docs import run_python, write_examples

AS_ONNX_RUNTIME = """
import onnxruntime
from minilm import embeddings, feeds, hf_hub_download, np

path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
(expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
np.testing.assert_allclose(embeddings, expected, atol=1e-4)
"""


def test_the_ten_line_kernel_runs_inside_minilm(tmp_path):
    write_examples("docs/write-a-kernel.md", tmp_path)
    run_python(tmp_path, "-c", AS_ONNX_RUNTIME)
