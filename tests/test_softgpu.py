"""The software GPU computes CUDA's intrinsics as their manual defines them, and refuses what a real GPU would.

The tests of intrinsics also run on a real GPU, which then checks the expected values.
"""

import numpy as np
import pytest

pytestmark = pytest.mark.gpu

THREADS = 64
THREAD = np.arange(THREADS)
LANE, WARP_START = THREAD % 32, THREAD // 32 * 32
A, B, C = np.random.default_rng(0).integers(0, 2**32, (3, THREADS), np.uint32)
A[:4] = 0, 1, 2**31, 2**32 - 1
X = np.random.default_rng(1).normal(0, 300, THREADS).astype(np.float32)
X[:4] = 0.5, 1.5, -2.5, 1e-6
WIDE = A.astype(np.uint64) << np.uint64(32) | B
HALVES = X.astype(np.float16)


def each(formula):
    return [formula(a, b, c) for a, b, c in zip(A.tolist(), B.tolist(), C.tolist(), strict=True)]


def by_warp(reduction, values):
    return np.repeat(reduction.reduce(values.reshape(-1, 32), axis=1), 32)


def lanes_where(condition):
    """For each thread, the mask of the lanes of its warp for which condition[thread, other thread] holds."""
    in_warp = WARP_START[:, None] == WARP_START
    return ((condition & in_warp) << LANE).sum(axis=1)


def parts(words, dtype):
    return words.view(dtype).reshape(THREADS, -1).astype(np.int64)


def signed(value, bits=32):
    return value - (value >> (bits - 1) << bits)


def rounded_down(exact):
    nearest = exact.astype(np.float32)
    return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


# Each thread has its own a, b, c, x and wide, and `all` is the mask of a whole warp.
EXPRESSIONS = {
    "__popc(a)": each(lambda a, b, c: a.bit_count()),
    "__popcll(wide)": each(lambda a, b, c: a.bit_count() + b.bit_count()),
    "__clz(a >> lane)": [32 - int(a).bit_length() for a in A >> LANE],
    "__clzll(wide)": [64 - int(wide).bit_length() for wide in WIDE],
    "__ffs(a)": each(lambda a, b, c: (a & -a).bit_length()),
    "__ffsll(wide << 32)": each(lambda a, b, c: (b & -b).bit_length() + 32),
    "__brev(a)": each(lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
    "__brevll(wide)": [int(f"{wide:064b}"[::-1], 2) for wide in WIDE],
    "__fns(b, 0, 3)": each(lambda a, b, c: [n for n in range(32) if b >> n & 1][2]),
    "__byte_perm(a, b, c)": each(
        lambda a, b, c: sum(((b << 32 | a) >> 8 * (c >> 4 * n & 7) & 255) << 8 * n for n in range(4))
    ),
    "__funnelshift_l(a, b, c)": each(lambda a, b, c: (b << 32 | a) << c % 32 >> 32 & 2**32 - 1),
    "__funnelshift_rc(a, b, c % 40)": each(lambda a, b, c: (b << 32 | a) >> min(c % 40, 32) & 2**32 - 1),
    "__umulhi(a, b)": each(lambda a, b, c: a * b >> 32),
    "__mul64hi(wide, -(long long)c)": each(lambda a, b, c: signed(a << 32 | b, 64) * -c >> 64),
    "__mul24(a, b)": each(lambda a, b, c: signed(signed(a % 2**24, 24) * signed(b % 2**24, 24) % 2**32)),
    "__usad(a, b, c)": each(lambda a, b, c: (abs(a - b) + c) % 2**32),
    "__vsadu4(a, b)": abs(parts(A, "u1") - parts(B, "u1")).sum(axis=1),
    "__vabsdiffu4(a, b)": abs(parts(A, "u1") - parts(B, "u1")).astype("u1").view("u4").ravel(),
    "__vmaxu2(a, b)": np.maximum(A.view("u2"), B.view("u2")).view("u4"),
    "__vadd4(a, b)": (A.view("u1") + B.view("u1")).view("u4"),
    "__dp4a(a, b, 7u)": (parts(A, "u1") * parts(B, "u1")).sum(axis=1) + 7,
    "__dp4a((int)a, (int)b, -7)": (parts(A, "i1") * parts(B, "i1")).sum(axis=1) - 7,
    "__dp2a_hi((int)a, (int)b, 7)": (parts(A, "i2") * parts(B, "i1")[:, 2:]).sum(axis=1) + 7,
    'PTX("lop3.b32 %0, %1, %2, %3, 0xE8;", a, b, c)': A & B | A & C | B & C,
    'PTX("bfe.u32 %0, %1, %2, %3;", a, lane, 9)': A >> LANE & 511,
    'PTX("bfe.s32 %0, %1, %2, %3;", a, 5, 9)': each(lambda a, b, c: signed(a >> 5 & 511, 9) % 2**32),
    'PTX("bfi.b32 %0, %1, %2, %3, 4;", a, b, 8)': B & 0xFFFFF0FF | (A & 15) << 8,
    "((const uint4*)words)[thread / 4].z": A[THREAD // 4 * 4 + 2],
    "__ldg((const char4*)words + thread).w": parts(A, "i1")[:, 3],
    "primes[a % 4]": np.array([2, 3, 5, 7])[A % 4],
    "__float2int_rn(x)": np.rint(X),
    "__float2int_rd(x)": np.floor(X),
    "__float2uint_rz(x * 1e8f)": np.clip(np.trunc(np.float64(X * np.float32(1e8))), 0, 2**32 - 1),
    "__float_as_int(__saturatef(x))": np.clip(X, 0, 1).view("i4"),
    "__float_as_int(__fmul_rd(x, x))": rounded_down(np.float64(X) ** 2).view("i4"),
    "__float_as_int(fabsf(x) * 1e-30f * 1e-12f)": np.zeros(THREADS),
    "__double_as_longlong((double)a * 1e-320)": (A * 1e-320).view("i8"),
    "__half_as_ushort(__float2half(x))": HALVES.view("u2"),
    "__float_as_int(__half2float(__float2half(x)))": np.float32(HALVES).view("i4"),
    "__half_as_ushort(__high2half(__hadd2(__floats2half2_rn(1, x), __floats2half2_rn(2, 3))))": (HALVES + 3).view("u2"),
    "__shfl_sync(all, a, b)": A[WARP_START + B % 32],
    "__shfl_sync(all, wide, 3, 8)": WIDE[THREAD // 8 * 8 + 3],
    "__shfl_up_sync(all, a, 3, 16)": A[np.where(LANE % 16 < 3, THREAD, THREAD - 3)],
    "__shfl_down_sync(all, a, 5)": A[np.where(LANE > 26, THREAD, THREAD + 5)],
    "__shfl_xor_sync(all, a, 9)": A[THREAD ^ 9],
    "lane < 16 ? a : __shfl_xor_sync(0xffff0000, a, 1)": A[np.where(LANE < 16, THREAD, THREAD ^ 1)],
    "__ballot_sync(all, a & 1)": lanes_where(A % 2 == 1),
    "__any_sync(all, thread == 40)": THREAD >= 32,
    "__all_sync(all, thread != 40)": THREAD < 32,
    "__activemask() >> lane & 1": np.ones(THREADS),
    "__match_any_sync(all, a % 5)": lanes_where(A[:, None] % 5 == A % 5),
    "__match_all_sync(all, thread / 40ull, &flag) + (long long)flag": np.where(THREAD < 32, 2**32, 0),
    "__reduce_add_sync(all, a)": by_warp(np.add, A) % 2**32,
    "__reduce_min_sync(all, (int)a)": by_warp(np.minimum, A.view("i4")),
    "__reduce_max_sync(all, a)": by_warp(np.maximum, A),
    "__reduce_xor_sync(all, a)": by_warp(np.bitwise_xor, A),
    "__syncthreads_count(a & 1)": np.full(THREADS, (A & 1).sum()),
    "__syncthreads_or(thread == 40) + 2 * __syncthreads_and(thread != 40)": np.ones(THREADS),
    "(dynamic[thread] = a, __syncwarp(), dynamic[thread ^ 1])": A[THREAD ^ 1],
}

# Each is applied by every thread to one `cell` of its type, which starts as 5.
ATOMICS = {
    ("unsigned", "atomicAdd(cell, a)"): (5 + sum(A.tolist())) % 2**32,
    ("unsigned", "atomicInc(cell, 9)"): (5 + THREADS) % 10,
    ("unsigned", "atomicDec(cell, 9)"): (5 - THREADS) % 10,
    ("unsigned", "atomicOr(cell, b & 0xff00)"): 0xFF05,
    ("unsigned", "atomicAnd(cell, ~(thread & 3))"): 4,
    ("unsigned", "atomicCAS(cell, 5, 6); atomicCAS(cell, 5, 7)"): 6,
    ("int", "atomicMin(cell, (int)b)"): B.view("i4").min(),
    ("long long", "atomicMax(cell, (long long)wide)"): WIDE.view("i8").max(),
    ("unsigned long long", "atomicAdd(cell, (unsigned long long)a)"): 5 + sum(A.tolist()),
    ("unsigned long long", "atomicMin(cell, wide - 1)"): 5,
    ("unsigned long long", "atomicXor(cell, wide >> 1)"): 5 ^ int(np.bitwise_xor.reduce(WIDE)) >> 1,
    ("unsigned long long", "atomicCAS(cell, atomicExch(cell, 1ull << 40) & 0, 0ull)"): 1 << 40,
}

KERNEL = r"""
#include <cuda_fp16.h>
#define PTX(text, a, b, c) [&] { unsigned r; asm(text : "=r"(r) : "r"(a), "r"(b), "r"(c)); return r; }()
__constant__ int primes[] = {2, 3, 5, 7};
extern __shared__ unsigned dynamic[];
extern "C" __global__ void run(long long* out, const unsigned* words, const float* reals) {
  const unsigned thread = threadIdx.x, lane = thread & 31, all = ~0u;
  const unsigned a = words[thread], b = words[blockDim.x + thread], c = words[2 * blockDim.x + thread];
  const unsigned long long wide = (unsigned long long)a << 32 | b;
  const float x = reals[thread];
  int flag;
  BODY
}"""


def run(cupy, body, rows=1):
    out = cupy.zeros((rows, THREADS), np.int64)
    arguments = out, cupy.asarray(np.stack([A, B, C])), cupy.asarray(X)
    cupy.RawKernel(KERNEL.replace("BODY", body), "run")((1,), (THREADS,), arguments, shared_mem=4 * THREADS)
    return out.get()


def test_intrinsics(cupy):
    if int(cupy.cuda.Device().compute_capability) < 80:
        pytest.skip("some of these came with sm_80")
    body = "".join(f"out[{n * THREADS} + thread] = {expression};\n" for n, expression in enumerate(EXPRESSIONS))
    for found, (expression, expected) in zip(run(cupy, body, len(EXPRESSIONS)), EXPRESSIONS.items(), strict=True):
        assert found.tolist() == [signed(int(value) % 2**64, 64) for value in expected], expression


@pytest.mark.parametrize("place", ["__shared__ T cell[1]", "T* cell = (T*)out"], ids=["shared", "global"])
def test_atomics(cupy, place):
    body = "".join(
        f"{{ using T = {kind}; {place}; *cell = 5; __syncthreads(); {step}; __threadfence(); __syncthreads();"
        f"out[{n + 1}] = *cell; __syncthreads(); }}\n"
        for n, (kind, step) in enumerate(ATOMICS)
    )
    assert dict(zip(ATOMICS, run(cupy, body)[0, 1:].tolist(), strict=False)) == ATOMICS


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("out[thread + (1ll << 34)] = a;", "an illegal address"),
        ("out[thread] = *(const long long*)(words + 1);", "a misaligned address"),
        ("dynamic[thread + 1] = a;", "an illegal address in shared memory"),
        ("if (lane) __syncwarp(); else __syncthreads();", "lanes that never come"),
        ("out[thread] = __shfl_sync(0xffff, a, 0);", "lacks the thread's own lane"),
    ],
    ids=range(5),
)
def test_a_kernels_fault_is_reported(softgpu, cupy, capfd, body, complaint):
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="IllegalAddress"):
        run(cupy, body)
    assert complaint in capfd.readouterr().err


def test_a_missing_wait_gives_a_wrong_result(softgpu, cupy):
    values = cupy.asarray([1, 2])
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        values *= 2
    assert values.get().tolist() == [1, 2]
    stream.synchronize()
    assert values.get().tolist() == [2, 4]


def test_dead_streams_and_other_gpus_streams_are_refused(softgpu, cupy):
    dead = cupy.cuda.Stream().ptr
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidResourceHandle"):
        cupy.cuda.runtime.streamSynchronize(dead)
    with cupy.cuda.Device(1):
        other = cupy.cuda.Stream()
    event = cupy.cuda.Event()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidResourceHandle"):
        cupy.cuda.runtime.eventRecord(event.ptr, other.ptr)
