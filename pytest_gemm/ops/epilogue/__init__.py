"""The epilogue is the list of stages that follow the product."""

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.ops.epilogue.activation import Activate
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operands import Operand, OperandKind

RESIDUAL = "residual"


def epilogue_for(declaration: Declaration, output: Operand, bias: Addend) -> tuple[Stage, ...]:
    """Return the stages of a layer, in the order in which a kernel applies them.

    A stage whose operand is optional is always listed. It is tested if the kernel has a parameter
    for that operand.
    """
    residual = output._replace(
        role=RESIDUAL,
        kind=OperandKind.OPTIONAL,
        label="the residual",
        names=(RESIDUAL,),
        stride_role="",
    )
    if not declaration.activation:
        return Addend(output), bias, Addend(residual)
    activation = Activate(declaration.activation)
    if declaration.residual == "before_activation":
        last = Convention({RESIDUAL: "last"}, "it adds the residual after the activation")
        return Addend(output), bias, Addend(residual, alternative=last), activation
    earlier = Convention(
        {RESIDUAL: "before_activation"}, "it adds the residual before the activation"
    )
    return Addend(output), bias, activation, Addend(residual, alternative=earlier)
