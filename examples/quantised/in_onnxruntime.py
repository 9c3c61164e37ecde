"""ONNX Runtime's quantised products, each as a model of one node."""

import numpy as np
import onnx
import onnxruntime

from pytest_gemm import kernel


def run(operator, inputs, output_type, domain="", **attributes):
    names = [f"input{place}" for place in range(len(inputs))]
    types = (
        onnx.helper.np_dtype_to_tensor_dtype(np.dtype(one))
        for one in (*(x.dtype for x in inputs), output_type)
    )
    *given, output = (
        onnx.helper.make_tensor_value_info(*pair, None)
        for pair in zip([*names, "y"], types, strict=True)
    )
    node = onnx.helper.make_node(operator, names, ["y"], domain=domain, **attributes)
    sets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "one", given, [output])
    model = onnx.helper.make_model(graph, opset_imports=sets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, dict(zip(names, inputs, strict=True)))[0]


@kernel(
    dtypes="f32xu4:f32",
    b_scale="f32:32",
    b_zero=8,
    pack="low",
    transposed="b,b_scale",
    multiple_of="1,1,32",
    min_shape=1,
)
def matmul_nbits(a, b, b_scale):
    sizes = {"K": a.shape[1], "N": len(b), "bits": 4, "block_size": 32}
    return run(
        "MatMulNBits", [a, b.reshape(len(b), -1, 16), b_scale], "f4", "com.microsoft", **sizes
    )


@kernel(dtypes="u8xi8:i32", a_zero="u8", b_zero="i8:row", scale_vectors=True)
def matmul_integer(a, b, a_zero, b_zero):
    return run("MatMulInteger", [a, b, a_zero, b_zero], "i4")


@kernel(
    dtypes="u8xi8:u8",
    a_scale="f32:tensor",
    a_zero="u8",
    b_scale="f32:row",
    b_zero="i8",
    scale_vectors=True,
    min_shape=1,
)
def qlinear_matmul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero_point):
    return run(
        "QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero_point], "u1"
    )
