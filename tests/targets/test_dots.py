"""Dot products of words: their values, and the instructions that compute them."""

from dataclasses import replace

import numpy as np
import pytest
from targets.processors import assembly
from targets.words import KINDS, dot_kernel, dot_samples

from terrazzo.compiler.processors import named_target
from terrazzo.runtime import open_device
from terrazzo.targets.cpu import build
from terrazzo.text import parse


def every_case(kinds=KINDS, lanes=(0, 1, 2, 4, 8, 16, 32)):
    return [(kind, count, shared) for kind in kinds for count in lanes for shared in (False, True)]


def with_features(level, names=""):
    target = named_target(level)
    return replace(target, features=(*target.features, *(f"+{name}" for name in names.split())))


def test_it_is_mlir_and_reads_back(mlir_opt):
    text = str(dot_kernel(every_case(lanes=(0, 4))))
    assert text.count("vector.contract") == 20
    assert mlir_opt(str(parse(text))) == mlir_opt(text)


@pytest.mark.parametrize(
    "hidden", ["", "avx512", "vnni bf16", "vnni avx512", "avx fma f16c vaes vpclmul sse3 sse4"]
)
def test_this_processor_is_exact_with_and_without_its_features(hidden):
    cpu, cases = open_device("cpu"), every_case()
    features = tuple(
        f"-{name[1:]}" if any(part in name for part in hidden.split()) else name
        for name in cpu.target.features
    )
    arguments, expected = dot_samples(cases)
    code = build(dot_kernel(cases), replace(cpu.target, features=features))
    for case, actual, wanted in zip(cases, cpu.load(code)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, str(case))


@pytest.mark.parametrize(
    ("level", "features", "kind", "lanes", "instructions"),
    [
        ("x86-64", "", "u8s8", 4, {"pmaddwd": 2}),
        ("x86-64-v2", "", "u7s8", 4, {"pmaddubsw": 1, "pmaddwd": 1}),
        ("x86-64-v3", "", "u8s8", 8, {"vpmaddwd": 2, "vpmaddubsw": 0}),
        ("x86-64-v3", "", "u7s8", 16, {"vpmaddubsw": 2, "vpmaddwd": 2}),
        ("x86-64-v3", "avxvnni", "u8s8", 8, {"vpdpbusd": 1}),
        ("x86-64-v3", "avxvnniint8", "s8s8", 8, {"vpdpbssd": 1}),
        ("x86-64-v3", "avxvnniint8", "u8u8", 8, {"vpdpbuud": 1}),
        ("x86-64-v4", "", "u8s8", 16, {"vpmaddwd": 2}),
        ("x86-64-v4", "avx512vnni", "u8s8", 16, {"vpdpbusd": 1, "{1to16}": 1}),
        ("x86-64-v4", "avx512vnni", "u7s8", 32, {"vpdpbusd": 2}),
        ("x86-64-v4", "avx512bf16", "bf16", 16, {"vdpbf16ps": 1, "{1to16}": 1}),
        ("aarch64", "dotprod", "s8s8", 4, {"\tsdot": 1}),
        ("aarch64", "dotprod", "u7s8", 8, {"\tsdot": 2}),
        ("aarch64", "dotprod", "u8u8", 4, {"\tudot": 1}),
        ("aarch64", "i8mm", "u8s8", 4, {"\tusdot": 1}),
    ],
)
def test_instructions(level, features, kind, lanes, instructions):
    target = with_features(level, features)
    text = assembly(dot_kernel([(kind, lanes, True)]), target)
    assert kind in target.dots
    assert {name: text.count(name) for name in instructions} == instructions
