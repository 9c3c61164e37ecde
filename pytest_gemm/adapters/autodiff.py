"""Calls a kernel for one of its gradients, through torch's or JAX's autodiff."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_gemm.adapters.binding import Argument, Binding
from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.ops.gradient import BIAS, Gradient

DIFFERENTIATING = ("torch", "jax")
_DIFFERENTIABLE = (*FACTORS, BIAS)


@dataclass(frozen=True, kw_only=True)
class GradientBinding(Binding):
    forward: Binding
    passed_as: tuple[tuple[str, str], ...]  # each operand, and its role in the forward call
    upstream: str
    of: str
    library: str

    def _forward_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        others = {role: value for role, value in values.items() if role not in _DIFFERENTIABLE}
        return others | {theirs: values[ours] for ours, theirs in self.passed_as if ours in values}

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        given, upstream = self._forward_values(values), values[self.upstream]
        if self.library == "jax":
            _, pull_back = sys.modules["jax"].vjp(
                lambda one: self.forward.call(function, given | {self.of: one}), given[self.of]
            )
            return pull_back(upstream)[0]
        # All require it, as in training.
        given |= {role: given[role].requires_grad_() for role in _DIFFERENTIABLE if role in given}
        returned = self.forward.call(function, given)
        is_in_output = self.forward.leaves_result_in(given.get(OUTPUT), returned)
        result = given[OUTPUT] if is_in_output else returned
        return sys.modules["torch"].autograd.grad(result, given[self.of], upstream)[0]

    def source(self, name: str, texts: Mapping[str, str]) -> str:
        given, upstream = self._forward_values(texts), texts[self.upstream]
        if self.library == "jax":
            call = self.forward.source(name, given | {self.of: "one"})
            return f"jax.vjp(lambda one: {call}, {given[self.of]})[1]({upstream})[0]"
        given |= {one: f"{given[one]}.requires_grad_()" for one in _DIFFERENTIABLE if one in given}
        call = self.forward.source(name, given | {self.of: f"(one := {given[self.of]})"})
        return f"torch.autograd.grad({call}, one, {upstream})[0]"


def bind_gradient(forward: Binding, gradient: Gradient, library: str) -> GradientBinding:
    """Beta stays at 0. So does alpha at 1, where an activation's slope would depend on it."""
    fixed = {*gradient.forward.operands, "beta", *["alpha"] * gradient.has_doubts}
    arguments = [Argument(role) for role in (*FACTORS, *gradient.derived, *forward.roles - fixed)]
    for role in forward.roles.intersection(gradient.extras):
        arguments.append(Argument(role, optional=forward.guessed or role not in forward.required))
    return GradientBinding(
        tuple(arguments),
        "returns",
        untried=forward.untried,
        forward=forward,
        passed_as=tuple(gradient.passed_as.items()),
        upstream=gradient.upstream,
        of=gradient.differentiates,
        library=library,
    )


def has_its_own_backward(reached: list[object]) -> bool:
    """Whether any of these is a torch `Function`, a method of one, or has a rule in JAX."""
    owners = (getattr(one, "__self__", one) if callable(one) else None for one in reached)
    names = {
        f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        for owner in owners
        for kind in (owner if isinstance(owner, type) else type(owner)).__mro__
    }
    return not names.isdisjoint({"torch.Function", "jax.custom_vjp", "jax.custom_jvp"})
