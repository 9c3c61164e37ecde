"""Lowers the instructions that name the other blocks of a cluster, or cancel another cluster."""

from pytest_gemm.cuda.ptx.addresses import RANK_STEP
from pytest_gemm.cuda.ptx.rules.kinds import signless
from pytest_gemm.cuda.ptx.rules.memory import COMPLETION, space_of
from pytest_gemm.cuda.ptx.step import NotEmulated, Step

_RANK_SHIFT = RANK_STEP.bit_length() - 1
_AXES = ("", "::x", "::y", "::z")


def _map_address(step: Step) -> None:
    space_of(step)
    address, rank = step.sources(step.type, "u32")
    rank = step.op("extend.u32", rank, wide=True) if address.is_wide else rank
    step.put(step.op(f"bfi.{signless(step.type)}", rank, address, _RANK_SHIFT, 8))
    step.is_asynchronous = True


def _rank_of(step: Step) -> None:
    space_of(step)
    step.put(step.op("shr.u32", *step.sources("u32"), _RANK_SHIFT))
    step.is_asynchronous = True


def _launch_control(step: Step) -> None:
    """The four words of a response are a block's position, and whether it was cancelled."""
    if step.take("try_cancel"):
        step.ignore(f"async|{COMPLETION}")
        space, is_multicast = space_of(step), bool(step.take("multicast::cluster::all"))
        response, barrier = (step.address(text, space) for text in step.operands)
        step.emit("cluster.cancel", *response, *barrier, is_multicast)
        step.is_asynchronous = True
        return
    step.ignore("query_cancel|v4")
    query = step.take("is_canceled", *(f"get_first_ctaid{axis}" for axis in _AXES))
    if not query:
        raise NotEmulated
    first = 3 if query == "is_canceled" else "xyz".find(query.partition("::")[2])
    halves = [step.source(name, "u64") for name in step.halves(step.operands[1])]
    for index, target in enumerate(step.elements(step.operands[0]), first):
        word = step.op("shr.u64", halves[index // 2], index % 2 * 32)
        step.put(step.op("cut.u32", word, wide=False), target)


def _dependent_launch(step: Step) -> None:
    """Each launch ends before the next one starts, so `griddepcontrol` has nothing to do."""
    step.take("wait", "launch_dependents")


RULES = {
    "mapa": _map_address,
    "getctarank": _rank_of,
    "clusterlaunchcontrol": _launch_control,
    "griddepcontrol": _dependent_launch,
}
