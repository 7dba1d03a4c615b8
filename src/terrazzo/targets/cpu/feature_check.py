"""LLVM IR that asks the processor whether it has the features that an object file needs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from terrazzo.artifact import Target

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0001
_OSXSAVE = 27  # In ECX of leaf 1. Without it, XGETBV is itself an illegal instruction.
# The features that LLVM uses unasked, by their bits in a leaf, subleaf and register of CPUID.
_CPUID = {
    (1, 0, _EDX): "cx8:8 cmov:15 mmx:23 fxsr:24 sse:25 sse2:26",
    (1, 0, _ECX): "sse3:0 ssse3:9 fma:12 cx16:13 sse4.1:19 sse4.2:20 crc32:20 movbe:22 popcnt:23 "
    "xsave:26 avx:28 f16c:29",
    (7, 0, _EBX): "bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28 "
    "avx512bw:30 avx512vl:31",
    (7, 0, _ECX): "avx512vbmi:1 avx512vbmi2:6 gfni:8 avx512vnni:11 avx512bitalg:12 "
    "avx512vpopcntdq:14",
    (7, 0, _EDX): "avx512fp16:23",
    (7, 1, _EAX): "avxvnni:4 avx512bf16:5",
    (7, 1, _EDX): "avxvnniint8:4",
    (_EXTENDED, 0, _ECX): "sahf:0 lzcnt:5 fma4:16",
    (_EXTENDED, 0, _EDX): "64bit:29",
}
# The registers that the operating system must save for a feature, as bits of XCR0.
_SAVED_STATE = {"avx512f": 0xE6, "avx": 0x06}
# AArch64's features, by their bits in an entry of Linux's auxiliary vector.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_HWCAPS = {
    (_AT_HWCAP,): "fp-armv8:0 neon:1 lse:8 fullfp16:10 dotprod:20 sve:22",
    (_AT_HWCAP2,): "sve2:1 i8mm:13 bf16:14",
}
ENOTSUP = 95  # On Linux.

# LLVM has no intrinsic for CPUID, and llvmlite can assemble only for its own machine.
_CPUID_CODE = (
    "53",  # push rbx
    "49 89 d0",  # mov r8, rdx
    "89 f8",  # mov eax, edi
    "89 f1",  # mov ecx, esi
    "0f a2",  # cpuid
    "41 89 00",  # mov [r8], eax
    "41 89 58 04",  # mov [r8 + 4], ebx
    "41 89 48 08",  # mov [r8 + 8], ecx
    "41 89 50 0c",  # mov [r8 + 12], edx
    "5b",  # pop rbx
)
_CPUID_BYTES = [f"i8 u0x{byte}" for instruction in _CPUID_CODE for byte in instruction.split()]
_X86_QUERIES = f"""
attributes #0 = {{ nounwind "target-cpu"="x86-64" "target-features"="+xsave" }}

define internal void @check.cpuid(i32 %leaf, i32 %subleaf, ptr %registers) noinline #0
    prologue [{len(_CPUID_BYTES)} x i8] [{", ".join(_CPUID_BYTES)}] {{
  ret void
}}

; A leaf beyond the last of its range gives the bits of another.
define internal i1 @check.has(i32 %leaf, i32 %subleaf, i32 %register, i32 %mask) #0 {{
  %registers = alloca [4 x i32]
  %range = and i32 %leaf, u0x80000000
  call void @check.cpuid(i32 %range, i32 0, ptr %registers)
  %last = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %last
  call void @check.cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %place = getelementptr i32, ptr %registers, i32 %register
  %bits = load i32, ptr %place
  %present = and i32 %bits, %mask
  %all = icmp eq i32 %present, %mask
  %has = and i1 %exists, %all
  ret i1 %has
}}

define internal i1 @check.saves(i64 %mask) #0 {{
  %bits = call i64 @llvm.x86.xgetbv(i32 0)
  %present = and i64 %bits, %mask
  %all = icmp eq i64 %present, %mask
  ret i1 %all
}}
"""
_ARM_QUERIES = """
attributes #0 = { nounwind "target-cpu"="generic" "target-features"="+neon" }
declare i64 @getauxval(i64)

define internal i1 @check.has(i32 %entry, i32 %mask) #0 {
  %key = zext i32 %entry to i64
  %wide = call i64 @getauxval(i64 %key)
  %bits = trunc i64 %wide to i32
  %present = and i32 %bits, %mask
  %all = icmp eq i32 %present, %mask
  ret i1 %all
}
"""
# It remembers a success, since CPUID is slow in a virtual machine.
_GUARD = """
declare i32 @{inner}(ptr, ptr)
@check.passed = internal global i8 0

define i32 @{outer}(ptr %arguments, ptr %results) #0 {{
  %passed = load atomic i8, ptr @check.passed monotonic, align 1
  %is_known = trunc i8 %passed to i1
  br i1 %is_known, label %run, label %query0
{queries}
  store atomic i8 1, ptr @check.passed monotonic, align 1
  br label %run
run:
  %status = call i32 @{inner}(ptr %arguments, ptr %results)
  ret i32 %status
refuse:
  ret i32 {refusal}
}}
"""


def checkable(target: Target) -> Target:
    """The target without the features that `guard` does not ask about, so that none is used.

    They are such as `rdseed` and `sgx`, whose absence is no reason to refuse a processor.
    """
    known = {f"+{name}" for name, _, _ in _feature_bits(target)}
    kept = [feature for feature in target.features if feature in known]
    if not _is_x86(target):  # A model implies features that LLVM does not list.
        return replace(target, model="generic", features=tuple(kept))
    absent = [feature for feature in target.features if feature.startswith("-")]
    dropped = [f"-{f[1:]}" for f in target.features if f.startswith("+") and f not in known]
    return replace(target, features=(*dropped, *kept, *absent))  # The last word counts.


def guard(target: Target, outer: str, inner: str) -> str:
    """A module with a function `outer`, which runs on any processor of the target's architecture.

    It passes its two pointers on to `inner`, or returns `ENOTSUP` if a feature is missing.
    """
    queries = _queries(target)
    blocks = [
        f"query{i}:\n  %has{i} = call i1 {query}\n"
        f"  br i1 %has{i}, label %query{i + 1}, label %refuse"
        for i, query in enumerate(queries)
    ]
    chain = "\n".join([*blocks, f"query{len(queries)}:"])
    text = _GUARD.format(outer=outer, inner=inner, queries=chain, refusal=ENOTSUP)
    return text + (_X86_QUERIES if _is_x86(target) else _ARM_QUERIES)


def _queries(target: Target) -> list[str]:
    """Calls that must all give true. Each may be made only if those before it did."""
    needed = {feature[1:] for feature in target.features if feature.startswith("+")}
    state = next((mask for name, mask in _SAVED_STATE.items() if name in needed), 0)
    masks: dict[tuple[int, ...], int] = defaultdict(int)
    if state:
        masks[1, 0, _ECX] = 1 << _OSXSAVE
    for name, word, bit in _feature_bits(target):
        if name in needed:
            masks[word] |= 1 << bit
    arguments = (", ".join(f"i32 {n}" for n in (*word, mask)) for word, mask in masks.items())
    queries = [f"@check.has({each})" for each in arguments]
    return [*queries, f"@check.saves(i64 {state})"] if state else queries


def _feature_bits(target: Target) -> Iterator[tuple[str, tuple[int, ...], int]]:
    for word, features in (_CPUID if _is_x86(target) else _HWCAPS).items():
        for name, _, bit in (feature.partition(":") for feature in features.split()):
            yield name, word, int(bit)


def _is_x86(target: Target) -> bool:
    return target.triple.startswith("x86_64")
