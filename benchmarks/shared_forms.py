"""Runs a single `wgmma` or `tcgen05.mma`, whose A and B lie in shared memory."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.mma_forms import DTYPES, FP8, Array, Device, aligned

_IMAGE_BYTES = 16384  # for A, and again for B
_TCGEN05_KINDS = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "s8": "i8", "u8": "i8"}
_TCGEN05_TYPES = {"f16": 0, "bf16": 1, "tf32": 2, "e4m3": 0, "e5m2": 1, "u8": 0, "s8": 1}


class SharedForm(NamedTuple):
    """An instruction that computes D = A·B + C. It has the methods of `mma_forms.Form`."""

    instruction: str  # wgmma or tcgen05
    n: int
    a: str
    b: str
    d: str
    swizzle: int = 16  # its width in bytes, where 16 means none
    is_mn_major: bool = False

    def __str__(self) -> str:
        major = "MN" if self.is_mn_major else "K"
        return f"{self.instruction}.n{self.n}.{self.d}.{self.a}.{self.b}-{major}-{self.swizzle}"

    @property
    def m(self) -> int:
        return 64 if self.instruction == "wgmma" else 128

    @property
    def k(self) -> int:
        return 32 // self.dtype_of("a").itemsize

    @property
    def c(self) -> str:
        return self.d

    @property
    def capability(self) -> int:
        return 90 if self.instruction == "wgmma" else 100

    def shape_of(self, part: str) -> tuple[int, int]:
        return {"a": (self.m, self.k), "b": (self.k, self.n)}.get(part, (self.m, self.n))

    def dtype_of(self, part: str) -> np.dtype[Any]:
        return np.dtype(DTYPES[getattr(self, part)])

    def multiply(self, device: Device, a: Array, b: Array, c: Array) -> Array:
        """Return D for each matrix in these stacks, which are first converted to their dtypes."""
        images = [self._image("a", a), self._image("b", b.swapaxes(1, 2))]
        rows, columns = self._places_of_sums
        addend = aligned(c[:, rows, columns], self.dtype_of("c"))
        d = np.zeros(c.shape, self.dtype_of("d"))
        d[:, rows, columns] = device(self._ptx, [*images, addend, aligned(addend, addend.dtype)])
        return d

    def _offsets(self, lines: int) -> tuple[int, int, Array]:
        """Return a descriptor's two offsets, and where each element lies, by the PTX manual."""
        size, width = self.dtype_of("a").itemsize, self.swizzle
        line, k = np.indices((lines, self.k))
        if not self.is_mn_major:
            leading, stride = 128, 256 if width == 16 else 8 * width
            along = k * size % 16 + k * size // 16 * (leading if width == 16 else 16)
            offsets = line % 8 * width + line // 8 * stride + along
        else:
            # The pieces along K are side by side, and so are then those along M or N.
            along_k, along_line = 8 * width, self.k * width
            leading, stride = (along_k, along_line) if width == 16 else (along_line, along_k)
            across, within = np.divmod(line * size, width)
            offsets = within + across * along_line + k % 8 * width + k // 8 * along_k
        return leading, stride, offsets ^ (offsets >> 7) % (width // 16) << 4

    def _image(self, part: str, matrices: Array) -> Array:
        dtype = self.dtype_of(part)
        images = np.zeros((len(matrices), _IMAGE_BYTES // dtype.itemsize), dtype)
        images[:, self._offsets(matrices.shape[1])[2] // dtype.itemsize] = matrices
        return aligned(images, dtype)

    @property
    def _places_of_sums(self) -> tuple[Array, Array]:
        """Return the row and the column of each sum, with each thread's sums one after another."""
        thread, index = np.divmod(np.arange(self.m * self.n), self.m * self.n // 128)
        if self.instruction == "tcgen05":
            return thread, index
        rows = thread // 32 * 16 + thread % 32 // 4 + index // 2 % 2 * 8
        return rows, index // 4 * 8 + thread % 4 * 2 + index % 2

    @property
    def _ptx(self) -> str:
        leading, stride, _ = self._offsets(8)
        if self.instruction == "wgmma":
            mode = {16: 0, 128: 1, 64: 2, 32: 3}[self.swizzle] << 62
        else:
            mode = {16: 0, 128: 2, 64: 4, 32: 6}[self.swizzle] << 61 | 1 << 46
        thread_bytes = self.m * self.n * self.dtype_of("d").itemsize // 128
        words = range(thread_bytes // 4)
        sums = f"{{{', '.join(f'%s{word}' for word in words)}}}"
        copy = "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        operands = (
            f"""ld.param.u64 %at, [{part}]; mad.wide.u32 %at, %block, {_IMAGE_BYTES}, %at;
            {copy} [of_{part}], [%at], {_IMAGE_BYTES}, [gate];
            mov.u64 %{part}, of_{part}; bfe.u64 %{part}, %{part}, 4, 14;
            or.b64 %{part}, %{part}, {mode | stride >> 4 << 32 | leading >> 4 << 16};"""
            for part in "ab"
        )
        place = f"mad.lo.u32 %index, %block, 128, %t; mad.wide.u32 %at, %index, {thread_bytes}, %at"
        return f""".version 8.7
.target sm_{self.capability}a
.address_size 64
.shared .align 1024 .b8 of_a[{_IMAGE_BYTES}];
.shared .align 1024 .b8 of_b[{_IMAGE_BYTES}];
.shared .align 8 .b8 gate[16];
.visible .entry one(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d) .reqntid 128 {{
.reg .pred %first, %leads, %over; .reg .b32 %t, %block, %index, %sums, %s<{len(words)}>;
.reg .b64 %at, %a, %b;
mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; setp.eq.u32 %first, %t, 0;
@%first mbarrier.init.shared.b64 [gate], 1;
fence.proxy.async; bar.sync 0;
@%first mbarrier.arrive.expect_tx.shared.b64 _, [gate], {2 * _IMAGE_BYTES};
{" ".join(operands)}
ld.param.u64 %at, [c]; {place};
{" ".join(f"ld.global.b32 %s{word}, [%at+{4 * word}];" for word in words)}
LOADED: mbarrier.try_wait.parity.shared.b64 %over, [gate], 0; @!%over bra LOADED;
{self._wgmma(sums) if self.instruction == "wgmma" else self._tcgen05(sums, len(words))}
ld.param.u64 %at, [d]; {place};
{" ".join(f"st.global.b32 [%at+{4 * word}], %s{word};" for word in words)}
ret;
}}
"""

    def _wgmma(self, sums: str) -> str:
        signs = "" if self.d == "s32" else ", 1, 1"
        transposes = f", {self.is_mn_major:d}, {self.is_mn_major:d}" if self.k == 16 else ""
        shape = f"m64n{self.n}k{self.k}.{self.d}.{self.a}.{self.b}"
        return f"""wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.{shape} {sums}, %a, %b, 1{signs}{transposes};
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""

    def _tcgen05(self, sums: str, count: int) -> str:
        descriptor = (
            ("f16", "f32", "s32").index(self.d) << 4
            | _TCGEN05_TYPES[self.a] << 7
            | _TCGEN05_TYPES[self.b] << 10
            | self.is_mn_major * 0b11 << 15
            | self.n >> 3 << 17
            | self.m >> 4 << 24
        )
        kind = "f8f6f4" if self.a in FP8 else _TCGEN05_KINDS[self.a]
        pack, unpack = (".pack::16b", ".unpack::16b") if self.d == "f16" else ("", "")
        meet = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"
        return f"""setp.lt.u32 %leads, %t, 32;
@%leads tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [gate+8], 256;
{meet} ld.shared.u32 %sums, [gate+8];
shr.u32 %index, %t, 5; mad.lo.u32 %index, %index, {32 << 16}, %sums;
tcgen05.st.sync.aligned.32x32b.x{count}{unpack}.b32 [%index], {sums};
tcgen05.wait::st.sync.aligned; {meet}
@%first tcgen05.mma.cta_group::1.kind::{kind} [%sums], %a, %b, {descriptor}, 1;
@%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [gate];
ADDED: mbarrier.try_wait.parity.shared.b64 %over, [gate], 1; @!%over bra ADDED;
tcgen05.fence::after_thread_sync;
tcgen05.ld.sync.aligned.32x32b.x{count}{pack}.b32 {sums}, [%index];
tcgen05.wait::ld.sync.aligned; {meet}
@%leads tcgen05.dealloc.cta_group::1.sync.aligned.b32 %sums, 256;"""


_INSTRUCTIONS = ("wgmma", "tcgen05")
_FLOAT_TYPES = [
    *(("f16", "f16", sums) for sums in ("f16", "f32")),
    *(("bf16", "bf16", "f32"), ("tf32", "tf32", "f32")),
    *((a, b, sums) for a in FP8 for b in FP8 for sums in ("f16", "f32")),
]
TRUNCATING_SHARED_FORMS = [
    SharedForm(instruction, 64, *types) for instruction in _INSTRUCTIONS for types in _FLOAT_TYPES
]
SHARED_FORMS = [
    *TRUNCATING_SHARED_FORMS,
    *(SharedForm("wgmma", n, "f16", "f16", "f32") for n in (8, 24, 104, 256)),
    *(SharedForm(name, 32, a, "s8", "s32") for name in _INSTRUCTIONS for a in ("s8", "u8")),
    *(
        SharedForm(instruction, 128, "bf16", "bf16", "f32", swizzle, is_mn_major)
        for instruction in _INSTRUCTIONS
        for swizzle in (16, 32, 64, 128)
        for is_mn_major in (False, True)
    ),
    *(SharedForm("tcgen05", 128, "e4m3", "e4m3", "f32", width, True) for width in (16, 64, 128)),
]
