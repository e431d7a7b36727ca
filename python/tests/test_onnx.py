"""monokern.onnx, as a program that was written for ONNX Runtime uses it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import monokern.onnx as ort


def model(signature, nodes):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {nodes} }}')


AFFINE = model("(float[n, 2] x, bool[n, 2] keep) => (float[n, 2] y, int64[2] shape)",
               "zero = Constant<value_float = 0.0>() twice = Add(x, x) y = Where(keep, twice, zero) shape = Shape(y)")


def test_a_session_describes_its_model_and_runs_it(tmp_path):
    onnx.save(AFFINE, tmp_path / "model.onnx")
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(tmp_path / "model.onnx", options, providers=["CPUExecutionProvider"])
    assert [(it.name, it.type, it.shape) for it in session.get_inputs()] == [
        ("x", "tensor(float)", ["n", 2]), ("keep", "tensor(bool)", ["n", 2])]
    assert [it.name for it in session.get_outputs()] == ["y", "shape"]
    feeds = {"x": [[1, 2]], "keep": [[True, False]]}
    assert [it.tolist() for it in session.run(None, feeds, ort.RunOptions())] == [[[2, 0]], [1, 2]]
    first, second = session.run(["shape", "shape"], feeds)
    first[0] = 9
    assert second.tolist() == session.run(["shape"], feeds)[0].tolist() == [1, 2]


def test_any_layout_is_read_rightly():
    session, values = ort.InferenceSession(AFFINE.SerializeToString()), np.arange(12, dtype=np.float32)
    unaligned = np.frombuffer(b"?" + values.tobytes(), np.float32, offset=1)
    for x in (values.reshape(2, 6).T, values.reshape(3, 4)[::-1, ::2], np.broadcast_to(values[3], (4, 2)),
              values.astype(">f4").reshape(6, 2), unaligned.reshape(6, 2), values[:0].reshape(0, 2)):
        keep = np.full(x.shape, 7, np.uint8).view(bool)
        np.testing.assert_array_equal(session.run(["y"], {"x": x, "keep": keep})[0], 2 * x)


def test_threads_share_a_session():
    session = ort.InferenceSession(AFFINE.SerializeToString())

    def total(rows):
        return session.run(["y"], {"x": np.ones((rows, 2), np.float32), "keep": np.ones((rows, 2), bool)})[0].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(200))) == list(range(0, 800, 4))


def test_each_mistake_has_its_exception(tmp_path):
    session, keep = ort.InferenceSession(AFFINE.SerializeToString()), np.ones((1, 2), bool)
    for x, words in ((np.ones((1, 2)), r"expected f32 \[n, 2\], got f64"), (np.array(["a"]), "element type")):
        with pytest.raises(ort.InvalidArgument, match=words):
            session.run(None, {"x": x, "keep": keep})
    with pytest.raises(ort.InvalidArgument, match="outputs"):
        session.run(["z"], {"x": [[1, 2]], "keep": keep})
    with pytest.raises(ort.RunFailed, match="Where"):
        session.run(None, {"x": np.ones((3, 2), np.float32), "keep": np.ones((2, 2), bool)})
    with pytest.raises(ort.UnsupportedModel, match="Det"):
        ort.InferenceSession(model("(float[2, 2] x) => (float y)", "y = Det(x)").SerializeToString())
    with pytest.raises(ort.InvalidModel):
        ort.InferenceSession(b"")
    with pytest.raises(FileNotFoundError):
        ort.InferenceSession(tmp_path / "missing.onnx")
