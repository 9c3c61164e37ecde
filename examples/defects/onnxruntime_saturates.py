"""Without VNNI, ONNX Runtime's MatMulInteger saturates each pair of u8×i8 products to 16 bits."""

import numpy as np
import onnx
import onnxruntime

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
one (uint8[M, K] a, int8[K, N] b) => (int32[M, N] y) { y = MatMulInteger(a, b) }
""")
session = onnxruntime.InferenceSession(model.SerializeToString())
operands = {"a": np.full((2, 2), 255, np.uint8), "b": np.full((2, 2), 127, np.int8)}
values = np.unique(session.run(None, operands)[0])
assert values.tolist() == [2 * 255 * 127], values
