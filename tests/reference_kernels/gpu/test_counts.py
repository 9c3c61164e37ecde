"""Each kernel's claim, as a count of what its source asks of memory."""

import functools
from pathlib import Path

import pytest

from reference_kernels.gpu import counts
from tests.reference_kernels.gpu.ladder import ASYNCHRONOUS, LADDER, aligned_operands, operands

M, N, K = 128, 128, 512
WARP_MULTIPLY_ADDS = M * N * K // 32


@functools.cache
def count(name):
    a, b, _ = operands(name, M, N, K)
    return LADDER[name].count(a, b)


def test_coalescing_cuts_sectors_a_load():
    naive, coalesced = count("naive"), count("coalesced")
    assert naive.global_loads == coalesced.global_loads == 2 * WARP_MULTIPLY_ADDS
    assert naive.global_load_sectors / naive.global_loads == (32 + 1) / 2
    assert coalesced.global_load_sectors / coalesced.global_loads == (1 + 4) / 2


def test_shared_tiles_cut_global_loads_by_their_side():
    assert count("shared_tiled").global_loads * 32 == count("coalesced").global_loads


def test_padding_removes_every_bank_conflict():
    tiled, padded = count("shared_tiled"), count("conflict_free")
    assert tiled.bank_conflicts / (tiled.shared_loads + tiled.shared_stores) == 31 / 2
    assert padded.shared_loads == tiled.shared_loads
    for name in ("conflict_free", "outer_product", "vectorized", "warp_tiled"):
        assert count(name).bank_conflicts == 0, name


def test_outer_products_cut_shared_and_global_loads():
    assert count("outer_product").shared_loads * 8 == count("conflict_free").shared_loads
    assert count("outer_product").global_loads * 4 == count("conflict_free").global_loads


def test_vectors_move_the_same_sectors_in_a_quarter_of_the_instructions():
    scalar, vector = count("outer_product"), count("vectorized")
    assert vector.global_load_sectors == scalar.global_load_sectors == (M + N) * K * 4 // 32
    assert vector.global_loads * 4 == scalar.global_loads
    assert vector.global_stores * 4 == scalar.global_stores
    assert vector.shared_loads * 4 == scalar.shared_loads


def test_double_buffering_halves_the_barriers():
    assert count("warp_tiled").barriers * 2 == count("vectorized").barriers
    assert count("warp_tiled").global_loads == count("vectorized").global_loads


def test_tensor_cores_do_every_product_from_half_the_bytes():
    assert count("tensor_core").matrix_multiplies == M * N * K // 16**3
    assert count("tensor_core").global_load_sectors * 2 == count("warp_tiled").global_load_sectors


def test_mma_takes_its_sums_to_c_with_no_trip_through_shared_memory():
    assert count("mma").shared_stores == (M + N) * K * 2 // 512 < count("tensor_core").shared_stores
    assert count("mma").shared_loads < count("tensor_core").shared_loads


def test_swizzling_removes_every_bank_conflict():
    assert count("swizzled").shared_loads == count("mma").shared_loads
    assert count("swizzled").bank_conflicts == 0 < count("mma").bank_conflicts


def test_the_pipeline_passes_nothing_through_registers():
    assert count("pipelined").asynchronous_copies == count("swizzled").shared_stores
    assert count("pipelined").shared_stores == 0


def test_splitting_k_shares_the_same_products_between_more_blocks():
    assert count("split_k").matrix_multiplies == count("pipelined").matrix_multiplies
    assert count("split_k").blocks == 2 * count("pipelined").blocks


@functools.cache
def count_of_a_cluster(name):
    a, b, _ = aligned_operands(256, 256, K)
    return ASYNCHRONOUS[name].matmul.count(a, b)


def test_wgmma_reads_no_fragment_into_registers():
    assert count_of_a_cluster("wgmma").shared_loads == 0 < count("pipelined").shared_loads


def test_tma_takes_over_every_global_load():
    assert count_of_a_cluster("tma").global_loads == 0 < count_of_a_cluster("wgmma").global_loads


def test_specialised_warps_meet_at_one_barrier():
    specialised = count_of_a_cluster("warp_specialized")
    assert specialised.barriers == specialised.blocks < count_of_a_cluster("tma").barriers


def test_multicast_saves_a_third_of_the_loads_and_tma_stores_whole_sectors():
    alone, clustered = count_of_a_cluster("warp_specialized"), count_of_a_cluster("persistent")
    assert clustered.global_load_sectors * 3 == alone.global_load_sectors * 2
    assert clustered.global_store_sectors == 256 * 256 * 2 // 32 < alone.global_store_sectors


@pytest.mark.parametrize("shape", counts.RUNGS_BY_SHAPE)
def test_the_manual_shows_todays_counts(shape):
    assert counts.table(shape) in (Path(__file__).parents[3] / "docs" / "gpu-ladder.md").read_text()
