"""The one vector operation that each kind of processor does by other instructions."""

import re

import numpy as np
from llvmlite import binding, ir

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.simd import LANES, load, pick_bytes, pick_from_table, store


def pick_all(content, offsets, picked):
    for n in range(0, len(offsets), LANES):
        store(picked, n, pick_bytes(content, 1, load(offsets, n)))


def test_each_lane_can_pick_each_byte():
    random, reach = np.random.default_rng(0), 4 * LANES
    content = random.permutation(256).astype(np.uint8)
    offsets = random.permuted(np.indices((reach, LANES), np.int32)[0], axis=0).ravel()
    picked = np.full_like(offsets, -1)
    arguments = array_type(np.uint8, 1), array_type(np.int32, 1), array_type(np.int32, 1, readonly=False)
    compile_kernel(pick_all, arguments)(content, offsets, picked)
    np.testing.assert_array_equal(picked, content[1 + offsets])


def test_arm_picks_with_two_table_lookups_and_no_single_lanes():
    """LLVM writes ARM's assembly on any processor."""
    module, vector = ir.Module(), ir.VectorType(ir.IntType(32), 8)
    function = ir.Function(module, ir.FunctionType(vector, [vector, vector]), "pick")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(pick_from_table(builder, *function.args))

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    assembly = machine.emit_assembly(binding.parse_assembly(str(module)))
    assert len(re.findall(r"\btbl\b", assembly)) == 2, assembly
    assert "[" not in assembly, f"a lane or the memory is indexed: {assembly}"
