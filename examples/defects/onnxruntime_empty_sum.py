"""ONNX Runtime's MatMulInteger leaves its result unwritten when K is 0."""

import numpy as np
import onnx
import onnxruntime

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
one (uint8[M, K] a, int8[K, N] b) => (int32[M, N] y) { y = MatMulInteger(a, b) }
""")
session = onnxruntime.InferenceSession(model.SerializeToString())
for k in (1, 0):  # the second result takes the memory of the first
    operands = {"a": np.full((8, k), 3, np.uint8), "b": np.full((k, 8), 5, np.int8)}
    values = np.unique(session.run(None, operands)[0])
    assert values.tolist() == [15 * k], values
