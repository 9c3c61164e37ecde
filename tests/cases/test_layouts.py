"""Which operands a kernel is passed, in which layouts, and which of those it may reject."""

from pytest_gemm.ops.product.shape import gemm_shape
from tests.cases.plans import plan_for

SHAPE = gemm_shape(3, 4, 5)


def spacings(plan, role):
    return {layout.spacing_family for layout in plan.layouts.of(role)}


def test_an_input_gets_every_spacing_but_the_output_is_never_broadcast():
    plan = plan_for()
    assert spacings(plan, "a") == {"dense", "padded", "strided", "reversed", "broadcast"}
    assert spacings(plan, "c") == {"dense", "padded", "strided", "reversed"}


def test_a_vector_has_one_order_and_no_padding():
    plan = plan_for()
    assert {layout.order for layout in plan.layouts.of("bias")} == {"row"}
    assert "padded" not in spacings(plan, "bias")


def test_the_declaration_and_the_option_both_restrict_the_layouts():
    plan = plan_for(settings={"layouts": frozenset({"col", "strided"})}, layouts="row,col,padded")
    assert {(layout.order, layout.spacing) for layout in plan.layouts.of("a")} == {("col", "dense")}


def test_the_base_layout_is_column_major_if_only_that_is_declared():
    assert plan_for().layouts.base["a"].order == "row"
    assert plan_for(layouts="col").layouts.base["a"].order == "col"


def test_optional_operands_are_passed_only_when_a_case_uses_them():
    plan = plan_for()
    assert set(plan.layouts.passed(plan.cases.at(SHAPE))) == {"a", "b"}
    full = plan.cases.at(SHAPE, output="poison", given=frozenset({"bias"}))
    assert set(plan.layouts.passed(full)) == {"a", "b", "c", "bias"}


def test_a_bias_with_no_default_is_passed_in_every_case():
    plan = plan_for(lambda a, b, bias: None)
    assert set(plan.layouts.passed(plan.cases.at(SHAPE))) == {"a", "b", "bias"}


def test_an_unusual_layout_may_be_rejected_unless_it_was_declared():
    undeclared, declared = plan_for(), plan_for(layouts="row,col")
    plain = undeclared.cases.at(SHAPE)
    transposed = plain.with_one("b", order="col")
    assert undeclared.layouts.unusual_roles(transposed) == ["b"]
    assert undeclared.cases.may_refuse(transposed)
    assert not undeclared.cases.may_refuse(plain)
    assert not declared.cases.may_refuse(transposed)
