"""The epilogue is the list of stages that follow the product."""

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.ops.epilogue.activation import Activate
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operands import Operand, OperandKind

RESIDUAL = "residual"

_RESIDUAL_LAST = Convention({RESIDUAL: "last"}, "it adds the residual after the activation")
_RESIDUAL_FIRST = Convention(
    {RESIDUAL: "before_activation"}, "it adds the residual before the activation"
)


def epilogue_for(declaration: Declaration, output: Operand, bias: Addend) -> tuple[Stage, ...]:
    """Return the stages of a layer, in the order in which a kernel applies them.

    A stage whose operand is optional is always listed. It is tested if the kernel has a parameter
    for that operand.
    """
    # An array of the output's shape and dtype is a copy of the output's record, under a new role.
    residual = output._replace(
        role=RESIDUAL,
        kind=OperandKind.OPTIONAL,
        label="the residual",
        names=(RESIDUAL,),
        stride_role="",
    )
    activation = [Activate(declaration.activation)] if declaration.activation else []
    stages: list[Stage] = [Addend(output), bias, *activation]
    if not activation:
        stages.append(Addend(residual))
    elif declaration.residual == "before_activation":
        stages.insert(stages.index(activation[0]), Addend(residual, alternative=_RESIDUAL_LAST))
    else:
        stages.append(Addend(residual, alternative=_RESIDUAL_FIRST))
    return tuple(stages)
