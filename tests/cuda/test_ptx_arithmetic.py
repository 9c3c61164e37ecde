"""Each instruction agrees with its definition in NVIDIA's PTX manual, written here in Python."""

import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest

from pytest_gemm.cuda.emulator.ptx_code import PtxModule
from tests.cuda.ptx import MODULE, run
from tests.cuda.ptx_words import NARROW, as_words, assert_same_floats, on_words

M32 = 2**32 - 1
EDGES = [0, 1, 2, 7, 31, 32, 33, 255, 0x8000, 0xFFFF, 2**31 - 1, 2**31, M32 - 1, M32]


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def octets(value, sign=False):
    return [signed(byte, 8) if sign else byte for byte in value.to_bytes(4, "little")]


def field(a, start, length, sign):
    start, length = start & 255, length & 255
    top = a >> min(start + length - 1, 31) & 1 if sign and length else 0
    bits = (a >> start + i & 1 if i < length and start + i < 32 else top for i in range(32))
    return sum(bit << i for i, bit in enumerate(bits))


def permuted(a, b, c):
    choices = [c >> 4 * i & 15 for i in range(4)]
    chosen = [(octets(a) + octets(b))[choice & 7] for choice in choices]
    pairs = zip(chosen, choices, strict=True)
    result = bytes(255 * (byte >> 7) if choice & 8 else byte for byte, choice in pairs)
    return int.from_bytes(result, "little")


# For each selector, these are the source bytes of the result, highest first, as in the manual.
PERMUTATION_MODES = {
    "f4e": "3210 4321 5432 6543",
    "b4e": "5670 6701 7012 0123",
    "rc8": "0000 1111 2222 3333",
    "ecl": "3210 3211 3222 3333",
    "ecr": "0000 1110 2210 3210",
    "rc16": "1010 3232 1010 3232",
}


def in_mode(choices):
    return lambda a, b, c: permuted(a, b, int(choices.split()[c & 3], 16))


def on_halves(function, sign):
    def half(word, shift):
        return signed(word >> shift, 16) if sign else word >> shift & 0xFFFF

    return lambda a, b, c: sum(
        function(half(a, shift), half(b, shift)) % 2**16 << shift for shift in (0, 16)
    )


def nth_set_bit(mask, base, offset):
    places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found = [place for place in places if mask >> place & 1][max(abs(offset) - 1, 0) :]
    return found[0] if found else -1


def saturated(word, least, most):
    return max(min(signed(word), most), least)


INTEGER_INSTRUCTIONS = {
    **{
        f"prmt.b32.{mode} %r0, %r1, %r2, %r3": in_mode(choices)
        for mode, choices in PERMUTATION_MODES.items()
    },
    "add.s16x2 %r0, %r1, %r2": on_halves(operator.add, sign=True),
    "min.u16x2 %r0, %r1, %r2": on_halves(min, sign=False),
    "max.s16x2 %r0, %r1, %r2": on_halves(max, sign=True),
    "min.relu.s16x2 %r0, %r1, %r2": on_halves(lambda a, b: max(min(a, b), 0), sign=True),
    "max.relu.s32 %r0, %r1, %r2": lambda a, b, c: max(signed(a), signed(b), 0),
    "mul24.hi.s32 %r0, %r1, %r2": lambda a, b, c: signed(a, 24) * signed(b, 24) >> 16,
    "mad24.hi.u32 %r0, %r1, %r2, %r3": lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c,
    "sad.s32 %r0, %r1, %r2, %r3": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "sad.u32 %r0, %r1, %r2, %r3": lambda a, b, c: abs(a - b) + c,
    "bmsk.clamp.b32 %r0, %r1, %r2": lambda a, b, c: 2 ** min(b, 32) - 1 << min(a, 32),
    "bmsk.wrap.b32 %r0, %r1, %r2": lambda a, b, c: 2 ** (b % 32) - 1 << a % 32,
    "szext.clamp.s32 %r0, %r1, %r2": lambda a, b, c: b and signed(a, min(b, 32)),
    "szext.wrap.u32 %r0, %r1, %r2": lambda a, b, c: a % 2 ** (b % 32),
    "and.b32 %r2, %r2, 31; fns.b32 %r0, %r1, %r2, %r3": lambda a, b, c: nth_set_bit(
        a, b & 31, signed(c)
    ),
    "and.b32 %r2, %r2, 31; bfe.s32 %r3, %r3, 0, 4; fns.b32 %r0, %r1, %r2, %r3": (
        lambda a, b, c: nth_set_bit(a, b & 31, signed(c, 4))
    ),
    "cnot.b32 %r0, %r1": lambda a, b, c: int(not a),
    "slct.b32.s32 %r0, %r1, %r2, %r3": lambda a, b, c: a if signed(c) >= 0 else b,
    "setp.lt.u32 %p0, %r1, %r2; lop3.or.b32 %r1|%p0, %r1, %r2, %r3, 0x80, %p0;"
    " selp.b32 %r0, %r1, 9, %p0": lambda a, b, c: a & b & c if a & b & c or a < b else 9,
    "setp.lt.u32 %p0, %r1, %r2; lop3.and.b32 _|%p1, %r1, %r2, %r3, 0x80, !%p0;"
    " selp.b32 %r0, 1, 0, %p1": lambda a, b, c: int(a & b & c != 0 and a >= b),
    "cvt.pack.sat.s4.s32.b32 %r0, %r1, %r2, %r3": lambda a, b, c: (
        c << 8 | saturated(a, -8, 7) % 16 << 4 | saturated(b, -8, 7) % 16
    ),
    "cvt.pack.sat.u16.s32 %r0, %r1, %r2": lambda a, b, c: (
        saturated(a, 0, 0xFFFF) << 16 | saturated(b, 0, 0xFFFF)
    ),
    "{ .reg .b8 b<4>; mov.b32 {b0, b1, b2, b3}, %r1; mov.b32 %r0, {b3, b2, b1, b0}; }": (
        lambda a, b, c: int.from_bytes(bytes(octets(a)))
    ),
    "mad.lo.s32 %r0, %r1, %r2, %r3": lambda a, b, c: a * b + c,
    "mad.hi.s32 %r0, %r1, %r2, %r3": lambda a, b, c: (signed(a) * signed(b) >> 32) + c,
    "mul.hi.u32 %r0, %r1, %r2": lambda a, b, c: a * b >> 32,
    "mul24.lo.s32 %r0, %r1, %r2": lambda a, b, c: signed(a, 24) * signed(b, 24),
    "div.s32 %r0, %r1, %r2": lambda a, b, c: int(Fraction(signed(a), signed(b))) if b else -1,
    "rem.u32 %r0, %r1, %r2": lambda a, b, c: a % b if b else -1,
    "add.sat.s32 %r0, %r1, %r2": lambda a, b, c: max(
        min(signed(a) + signed(b), 2**31 - 1), -(2**31)
    ),
    "min.s32 %r0, %r1, %r2": lambda a, b, c: min(signed(a), signed(b)),
    "shl.b32 %r0, %r1, %r2": lambda a, b, c: a << min(b, 32),
    "shr.s32 %r0, %r1, %r2": lambda a, b, c: signed(a) >> min(b, 32),
    "shf.l.wrap.b32 %r0, %r1, %r2, %r3": lambda a, b, c: (b << 32 | a) << (c & 31) >> 32,
    "shf.r.clamp.b32 %r0, %r1, %r2, %r3": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "bfe.u32 %r0, %r1, %r2, %r3": lambda a, b, c: field(a, b, c, sign=False),
    "bfe.s32 %r0, %r1, %r2, %r3": lambda a, b, c: field(a, b, c, sign=True),
    "bfi.b32 %r0, %r1, %r2, 28, 9": lambda a, b, c: b & 2**28 - 1 | a << 28,
    "bfind.u32 %r0, %r1": lambda a, b, c: a.bit_length() - 1,
    "brev.b32 %r0, %r1": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "popc.b32 %r0, %r1": lambda a, b, c: a.bit_count(),
    "lop3.b32 %r0, %r1, %r2, %r3, 0xea": lambda a, b, c: a & b | c,
    "prmt.b32 %r0, %r1, %r2, %r3": permuted,
    "dp4a.u32.s32 %r0, %r1, %r2, %r3": lambda a, b, c: int(np.dot(octets(a), octets(b, True))) + c,
    "cvt.s32.s8 %r0, %r1": lambda a, b, c: signed(a, 8),
    "cvt.sat.u8.s32 %r0, %r1": lambda a, b, c: max(min(signed(a), 255), 0),
    "set.hi.u32.u32 %r0, %r1, %r2": lambda a, b, c: -(a > b),
    "sub.cc.u32 %r4, %r1, %r2; subc.u32 %r0, %r3, 0": lambda a, b, c: c - (a < b),
    "mad.lo.cc.u32 %r4, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, 0": lambda a, b, c: (
        a * b + c >> 32
    ),
    "mov.b32 {%h0, %h1}, %r1; mov.b32 %r0, {%h1, %h0}": lambda a, b, c: a << 16 | a >> 16,
    "mul.wide.s32 %d0, %r1, %r2; mov.b64 {_, %r0}, %d0": lambda a, b, c: (
        signed(a) * signed(b) >> 32
    ),
    "ld.global.s8 %d0, [%own+5]; shr.u64 %d0, %d0, 4; cvt.u32.u64 %r0, %d0": (
        lambda a, b, c: octets(a, True)[1] >> 4
    ),
}


@pytest.mark.parametrize("line", INTEGER_INSTRUCTIONS)
def test_integers(line):
    rng = np.random.default_rng(0)
    words = np.where(
        rng.random((1000, 3)) < 0.6, rng.choice(EDGES, (1000, 3)), rng.integers(0, M32, (1000, 3))
    )
    assert on_words(line, words).tolist() == [
        INTEGER_INSTRUCTIONS[line](*row) & M32 for row in words.tolist()
    ]


SPECIAL_FLOATS = np.float32([0, -0.0, 1, -1, 2.5, -3, 2**-130, np.inf, -np.inf, np.nan])
TRIPLES = np.array(list(itertools.product(SPECIAL_FLOATS, repeat=3)))


def extremum(opcode, values):
    modifiers, values = opcode.split("."), [float(value) for value in values]
    numbers = [abs(x) if "abs" in modifiers else x for x in values if not np.isnan(x)]
    if not numbers or ("NaN" in modifiers and len(numbers) < len(values)):
        return np.nan
    result = (min if "min" in modifiers else max)(numbers, key=lambda x: (x, np.copysign(1, x)))
    return result * np.prod(np.copysign(1, values)) if "xorsign" in modifiers else result


@pytest.mark.parametrize("opcode", ["min", "max", "min.NaN", "max.abs", "max.NaN.abs"])
def test_the_extremum_of_three_floats(opcode):
    got = on_words(f"{opcode}.f32 %r0, %r1, %r2, %r3", TRIPLES.view("u4")).view("f4")
    assert_same_floats(got, np.array([extremum(opcode, row) for row in TRIPLES]))


@pytest.mark.parametrize("type", ["f32", "f16x2", "bf16x2"])
@pytest.mark.parametrize("opcode", ["min.xorsign.abs", "max.NaN.xorsign.abs"])
def test_an_extremum_of_magnitudes_takes_the_product_of_the_signs(opcode, type):
    dtype = NARROW.get(type.removesuffix("x2"), "f4")
    a, b = TRIPLES[:100, 1:].T.astype(dtype)
    got = on_words(f"{opcode}.{type} %r0, %r1, %r2", as_words(a, b)).view(dtype)
    assert_same_floats(got, np.array([extremum(opcode, pair) for pair in zip(a, b, strict=True)]))


def rounded_to_f32(exact, direction):
    nearest = exact.astype("f4")
    if direction == "rn":
        return nearest
    target = {"rz": 0, "rm": -np.inf, "rp": np.inf}[direction]
    is_beyond = {"rz": abs(nearest) > abs(exact), "rm": nearest > exact, "rp": nearest < exact}
    return np.where(is_beyond[direction], np.nextafter(nearest, np.float32(target)), nearest)


# The sources are few enough bits apart that f64 holds each of these results exactly.
OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize("direction", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_pair_of_f32_is_two_separate_operations(name, direction):
    rng, count = np.random.default_rng(2), 3 if name == "fma" else 2
    rows = (rng.uniform(1, 4, (256, 4, 2)) * rng.choice([-1, 1], (256, 4, 2))).astype("f4")
    exact = OPERATIONS[name](*rows.astype("f8").transpose(1, 0, 2)[1 : 1 + count])
    body = f"""ld.global.v2.b64 {{%d0, %d1}}, [%own]; ld.global.v2.b64 {{%d2, %d3}}, [%own+16];
        {name}.{direction}.f32x2 %d1, {", ".join(["%d1", "%d2", "%d3"][:count])};
        st.global.b64 [%own], %d1;"""
    assert_same_floats(run(body, rows)[:, 0], rounded_to_f32(exact, direction))


@pytest.mark.parametrize("direction", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("half", NARROW)
@pytest.mark.parametrize("name", ["add", "sub", "fma"])
def test_mixed_precision_widens_every_source_but_the_last(name, half, direction):
    a, b, c = np.random.default_rng(3).uniform(-4, 4, (3, 256))
    a, b, c = a.astype(NARROW[half]), b.astype(NARROW[half]), c.astype("f4")
    halves, names = ([a, b], "%h0, %h1") if name == "fma" else ([a], "%h0")
    line = f"mov.b32 {{%h0, %h1}}, %r1; {name}.{direction}.f32.{half} %r0, {names}, %r2"
    got = on_words(line, as_words(np.column_stack([a, b]), c)).view("f4")
    exact = OPERATIONS[name](*(values.astype("f8") for values in (*halves, c)))
    assert_same_floats(got, rounded_to_f32(exact, direction))


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_the_classes_of_floats(type):
    limits = np.finfo(f"float{type[1:]}")
    least = limits.smallest_normal
    sizes = [
        0,
        limits.smallest_subnormal,
        np.nextafter(least, 0),
        least,
        limits.max,
        np.inf,
        np.nan,
    ]
    values = np.outer([1, -1], sizes).ravel().astype(limits.dtype)
    is_subnormal = (values != 0) & (abs(values) < least)
    classes = {
        "finite": np.isfinite(values),
        "infinite": np.isinf(values),
        "number": ~np.isnan(values),
        "notanumber": np.isnan(values),
        "normal": np.isfinite(values) & ~is_subnormal,
        "subnormal": is_subnormal,
    }
    source, words = "%r1" if type == "f32" else "%d0", values[:, None].view("u4")
    for name, expected in classes.items():
        line = (
            f"mov.b64 %d0, {{%r1, %r2}}; testp.{name}.{type} %p0, {source}; selp.u32 %r0, 1, 0, %p0"
        )
        np.testing.assert_array_equal(on_words(line, words), expected, name)


@pytest.mark.parametrize(
    "line",
    [
        "cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3",
        "cvt.rs.satfinite.e2m1x4.f32 %h0, {%r0, %r1, %r2, %r3}, %r4",
        "cvt.rn.satfinite.s2f6x2.f32 %h0, %r1, %r2",
        "fma.rn.oob.f16 %h0, %h1, %h2, %h3",
    ],
)
def test_a_form_that_is_not_emulated_is_not_taken_for_malformed(line):
    kernel = PtxModule(MODULE.format(body=f"{line};", step=4)).kernel("probe")
    assert list(kernel.not_emulated) == [f"the instruction {line.split()[0]}"]


@pytest.mark.parametrize(
    ("line", "sources", "result"),
    [
        (
            "mov.b64 %d0, {%r1, %r1}; mov.b64 %d1, {%r2, %r2}; mul.ftz.f32x2 %d0, %d0, %d1;"
            " mov.b64 {%r0, %r1}, %d0; or.b32 %r0, %r0, %r1",
            [2**-126, 0.5],
            0,
        ),
        ("cvt.rn.f16.f32 %h0, %r1; add.sat.f32.f16 %r0, %h0, %r2", [0.75, 0.5], 1),
        ("max.ftz.f32 %r0, %r1, %r2, %r3", [-1, -2, 2**-130], 0),
        ("slct.f32.f32 %r0, %r1, %r2, %r3", [1, 2, np.nan], 2),
        ("slct.ftz.f32.f32 %r0, %r1, %r2, %r3", [1, 2, -(2**-130)], 1),
        ("cvt.rzi.s32.f32 %r0, %r1", [np.nan], 0),
        ("cvt.rzi.u64.f32 %d0, %r1; cvt.rn.f32.u64 %r0, %d0", [np.nan], 2**63),
        (
            "cvt.f64.f32 %d0, %r1; cvt.rzi.s32.f64 %r0, %d0; cvt.rn.f32.s32 %r0, %r0",
            [np.nan],
            -(2**31),
        ),
        ("add.rn.f32 %r0, %r1, %r2", [1, 2**-24], 1),
        ("add.rp.f32 %r0, %r1, %r2", [1, 2**-30], 1 + 2**-23),
        ("add.rz.f32 %r0, %r1, %r2", [1, -(2**-30)], 1 - 2**-24),
        ("fma.rn.f32 %r0, %r1, %r1, %r2", [1 + 2**-23, -1 - 2**-22], 2**-46),
        ("mul.f32 %r0, %r1, %r2", [2**-126, 0.5], 2**-127),
        ("mul.ftz.f32 %r0, %r1, %r2", [2**-126, 0.5], 0),
        ("add.sat.f32 %r0, %r1, %r2", [np.nan, 1], 0),
        ("max.f32 %r0, %r1, %r2", [np.nan, -3], -3),
        ("max.NaN.f32 %r0, %r1, %r2", [np.nan, -3], np.nan),
        ("cvt.rna.tf32.f32 %r0, %r1", [-1 - 2**-11], -1 - 2**-10),
        ("cvt.rmi.f32.f32 %r0, %r1", [-1.25], -2),
        ("cvt.rni.s32.f32 %r0, %r1; cvt.rn.f32.s32 %r0, %r0", [2.5], 2),
        ("cvt.rzi.s32.f32 %r0, %r1; cvt.rz.f32.s32 %r0, %r0", [1e20], 2**31 - 128),
        ("cvt.rz.f16.f32 %h0, %r1; cvt.f32.f16 %r0, %h0", [-1e9], -65504),
        ("set.ltu.f32.f32 %r0, %r1, %r2", [np.nan, 1], 1),
        ("set.ne.f32.f32 %r0, %r1, %r2", [np.nan, 1], 0),
        ("ex2.approx.f32 %r0, %r1", [-3], 0.125),
        # 3 × 683 = 2049 is a tie in f16, which the tiny addend breaks only if it rounds once.
        (
            "cvt.rn.f16.f32 %h1, %r1; cvt.rn.f16.f32 %h2, %r2; cvt.rn.f16.f32 %h3, %r3;"
            " fma.rn.f16 %h0, %h1, %h2, %h3; cvt.f32.f16 %r0, %h0",
            [3, 683, 2**-24],
            2050,
        ),
    ],
)
def test_floats(line, sources, result):
    got = on_words(line, np.array([sources], "f4").view("u4")).view("f4")
    np.testing.assert_array_equal(got, [result])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_ldmatrix_takes_each_row_from_its_lane(is_transposed):
    rows = np.arange(256, dtype="u2").reshape(32, 8)
    body = f"""
        mov.u32 %r4, tile; mad.lo.u32 %r5, %t, 16, %r4;
        ld.global.v4.u32 {{%r0, %r1, %r2, %r3}}, [%own];
        st.shared.v4.u32 [%r5], {{%r0, %r1, %r2, %r3}};
        bar.sync 0; xor.b32 %r5, %t, 31; mad.lo.u32 %r5, %r5, 16, %r4;
        ldmatrix.sync.aligned.m8n8.x4{".trans" if is_transposed else ""}.shared.b16
            {{%r0, %r1, %r2, %r3}}, [%r5];
        st.global.v4.u32 [%own], {{%r0, %r1, %r2, %r3}};"""
    squares = rows[::-1].reshape(4, 8, 8)
    squares = squares.mT if is_transposed else squares
    expected = [
        [square[lane // 4, lane % 4 * 2 + i] for square in squares for i in (0, 1)]
        for lane in range(32)
    ]
    assert run(body, rows.copy()).tolist() == expected


LANES = np.arange(32)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1", np.where(LANES % 8 >= 3, LANES - 3, LANES)),
        ("shfl.sync.down.b32 %r0, %t, 3, 0x101f, -1", np.where(LANES % 16 < 13, LANES + 3, LANES)),
        ("shfl.sync.bfly.b32 %r0|%p0, %t, 5, 31, -1", LANES ^ 5),
        ("shfl.sync.idx.b32 %r0, %t, 9, 0x181f, -1", LANES // 8 * 8 + 1),
        ("setp.lt.u32 %p0, %t, 5; vote.sync.ballot.b32 %r0, !%p0, -1", M32 - 31),
        ("setp.lt.u32 %p0, %t, 5; vote.sync.all.pred %p0, %p0, -1; selp.u32 %r0, 1, 0, %p0", 0),
        ("redux.sync.add.u32 %r0, %t, -1", 496),
        ("shr.u32 %r0, %t, 4; match.any.sync.b32 %r0, %r0, -1", 0xFFFF << LANES // 16 * 16),
        ("shr.u32 %r0, %t, 5; match.all.sync.b32 %r0, %r0, -1", M32),
        ("match.all.sync.b32 %r0|%p0, %t, -1; @%p0 mov.u32 %r0, 1", 0),
        ("elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0", LANES == 0),
        (
            "and.b32 %r1, %t, 24; shl.b32 %r1, 255, %r1; elect.sync %r0|%p0, %r1;"
            " @%p0 mov.u32 %r0, 99",
            np.where(LANES % 8, LANES & 24, 99),
        ),
        ("setp.lt.u32 %p0, %t, 3; @%p0 exit; elect.sync %r0|%p0, -1", np.where(LANES < 3, 0, 3)),
        (
            "setp.lt.u32 %p0, %t, 7; @%p0 bra L; elect.sync %r0|%p1, -1; bra M;"
            " L: elect.sync %r0|%p1, -1; M: selp.u32 %r0, 1, 0, %p1",
            LANES == 0,
        ),
        ("setp.lt.u32 %p0, %t, 5; bar.red.popc.u32 %r0, 0, %p0", 5),
        ("mov.u32 %r0, %lanemask_le", 2 ** (LANES + 1) - 1),
        (
            "mov.u32 %r0, 0; L: add.u32 %r0, %r0, 2; setp.lt.u32 %p0, %r0, %t; @%p0 bra L",
            np.maximum(LANES + 1 & 62, 2),
        ),
    ],
)
def test_warp_level_primitives(line, expected):
    np.testing.assert_array_equal(on_words(line, np.zeros((32, 1))), np.broadcast_to(expected, 32))


@pytest.mark.parametrize("modifiers", ["", ".abs", ".NaN", ".abs.NaN"])
@pytest.mark.parametrize("name", ["min", "max"])
def test_the_extremum_of_floats_across_lanes(name, modifiers):
    pairs = TRIPLES[:100, 1:]  # Each pair of lanes has a mask of its own.
    line = f"""and.b32 %r2, %t, 30; shl.b32 %r2, 3, %r2;
        redux.sync.{name}{modifiers}.f32 %r0, %r1, %r2"""
    expected = np.repeat([extremum(name + modifiers, pair) for pair in pairs], 2)
    assert_same_floats(on_words(line, as_words(pairs.ravel())).view("f4"), expected)
