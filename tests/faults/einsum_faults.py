"""Kernels that declare an einsum: first those with a bug, and then correct ones."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty, right
from tests.faults.form_parts import full_significands, integers, proof_by
from tests.faults.parts import rounded, sums, whole

SCORES = "bhqd,bhkd->bhqk"  # attention scores
MERGE_HEADS = "bshd,hdo->bso"  # the projection that follows attention
SPLIT_HEADS = "bsd,hde->bhse"


def _bug(kind, subscripts, witness, draw_a=integers, draw_b=integers):
    """Register a kernel that is wrong at the witness, on operands that are drawn like this."""
    numbers, letters = witness.split(":")
    sizes = dict(zip(letters, map(int, numbers.split("x")), strict=True))
    a_axes, b_axes = subscripts.partition("->")[0].split(",")

    def operands():
        return draw_a(*map(sizes.get, a_axes)), draw_b(*map(sizes.get, b_axes))

    proof = proof_by(partial(np.einsum, subscripts), operands)
    return faulty(kind, witness, proof, einsum=subscripts)


def _scores(q, k):
    return sums(q, k.mT)


def _merge_heads(x, w):
    (b, s, h, d), o = x.shape, w.shape[-1]
    return sums(x.reshape(b, s, h * d), w.reshape(h * d, o))


@_bug("edge", SCORES, "2x3x2x4x5:bhqdk")
def scores_swap_batch_and_head_in_the_keys(rng):
    """One grid index covers both axes, and is split in the wrong order for the keys."""

    def scores(q, k):
        b, h, *matrix = k.shape
        return _scores(q, k.reshape(h, b, *matrix).swapaxes(0, 1))

    return scores


@_bug("edge", SCORES, "1x20x2x4x5:bhqdk")
def scores_wrap_the_head_index(rng):
    most_heads = rng.choice((4, 8, 16))
    return lambda q, k: _scores(q, k[:, np.arange(k.shape[1]) % most_heads])


@_bug("edge", SCORES, "1x1x2x35x5:bhqdk")
def scores_drop_the_tail_of_the_head_dimension(rng):
    width = rng.choice((8, 16, 32))

    def scores(q, k):
        covered = whole(q.shape[-1], width) or q.shape[-1]
        return _scores(q[..., :covered], k[..., :covered])

    return scores


@_bug("edge", SCORES, "2x2x3x4x5:bhqdk")
def scores_step_over_key_heads_by_the_query_length(rng):
    """It was written for self-attention, where there are as many queries as keys."""

    def scores(q, k):
        k = np.array(k, order="C")
        rows = min(q.shape[2], k.shape[2])
        strides = (k.strides[0], rows * k.strides[2], *k.strides[2:])
        return _scores(q, as_strided(k, strides=strides))

    return scores


@_bug("layout", SCORES, "2x3x4x5x6:bhqdk", lambda b, h, q, d: integers(b, q, h, d).swapaxes(1, 2))
def scores_take_permuted_heads_for_contiguous(rng):
    """Queries usually come as `x.view(b, s, h, d).transpose(1, 2)`, which is dense but permuted."""

    def scores(q, k):
        if q.swapaxes(1, 2).flags.c_contiguous:
            q = q.swapaxes(1, 2).reshape(q.shape)
        return _scores(q, k)

    return scores


@_bug("edge", MERGE_HEADS, "1x2x3x4x5:bshdo")
def merge_flattens_heads_in_another_order_than_the_weight(rng):
    return lambda x, w: _merge_heads(x.swapaxes(2, 3), w)


@_bug("precision", MERGE_HEADS, "1x2x3x2x2:bshdo", full_significands)
def merge_rounds_each_head_to_bf16(rng):
    def merge(x, w):
        if len(w) <= 1:
            return _merge_heads(x, w)
        by_head = sums(x.swapaxes(1, 2), w)
        return rounded(by_head, 8).sum(axis=1)

    return merge


@_bug("edge", SPLIT_HEADS, "1x2x3x4x5:bsdhe")
def split_reshapes_where_it_should_transpose(rng):
    def split(x, w):
        by_head = sums(x[:, None], w)
        return by_head.swapaxes(1, 2).reshape(by_head.shape)

    return split


@right(einsum=SCORES)
def scores_by_batched_products(rng):
    return _scores


@right(einsum=MERGE_HEADS, activation="relu")
def merge_with_a_bias_and_relu(rng):
    return lambda x, w, bias: np.maximum(_merge_heads(x, w) + bias, 0)


@right(einsum="...i,...j->...ji", dtypes="c64")
def transposed_outer_products(rng):
    return lambda a, b: a[:, None, :] * b[:, :, None]
