"""Writes small modules of the loops level, and takes them to a Vulkan device."""

import numpy as np

from terrazzo import ir
from terrazzo.lowering.loops_to_spirv import convert_gpu_to_spirv
from terrazzo.passes.target import attach_target, target_of
from terrazzo.runtime import open_device
from terrazzo.targets import vulkan
from terrazzo.text import parse
from terrazzo.text.parser import parse_attribute


def build(module):
    return vulkan.build(module, target_of(module))


def one_kernel(arguments, results, body, grid=(1, 1, 1), block=(1, 1, 1)):
    """A module that launches `body` once. Buffers are given as `{"%name": "6xf32"}`."""
    buffers = {name: f"memref<{type}>" for name, type in (arguments | results).items()}
    typed = [f"{name}: {type}" for name, type in buffers.items()]
    parameters = ir.commas(typed)
    sides = [
        ir.commas(f"tensor<{type}>" for type in side.values()) for side in (arguments, results)
    ]
    sizes = "\n".join(f"%n{i} = arith.constant {n} : index" for i, n in enumerate(grid + block))
    threads = ir.commas(block)
    return f"""module attributes {{gpu.container_module}} {{
  gpu.module @kernels {{
    gpu.func @k({parameters}) kernel attributes {{known_block_size = array<i32: {threads}>}} {{
{body}
      gpu.return
    }}
  }}
  func.func @main({ir.commas([*typed, "%workspace: memref<0xi8>"])})
      attributes {{terrazzo.signature = ({sides[0]}) -> ({sides[1]})}} {{
    {sizes}
    gpu.launch_func @kernels::@k blocks in (%n0, %n1, %n2) threads in (%n3, %n4, %n5)
        args({parameters})
    return
  }}
}}"""


def converted(text, target):
    module = parse(text)
    attach_target(module, target)
    convert_gpu_to_spirv(module)
    ir.verify(module)
    return module


class Runner:
    """Runs modules, once the judges have accepted their text and their binaries."""

    def __init__(self, device, spirv_val, mlir_opt):
        self.device, self.spirv_val, self.mlir_opt = open_device(device), spirv_val, mlir_opt

    def compile(self, text):
        module = converted(text, self.device.target)
        self.mlir_opt(str(module))
        code = build(module)
        for shader in code.shaders:
            self.spirv_val(shader.binary)
        return code

    def run(self, text, *arrays):
        return [np.asarray(result) for result in self.device.load(self.compile(text))(*arrays)]

    def map(self, inputs, expressions):
        """Evaluates each `(text, type)` of `expressions` on each element of the `inputs`.

        Those are `{"%name": (array, type)}`. Booleans come back as bytes.
        """
        [count] = {len(array) for array, _ in inputs.values()}
        arguments, results, lines = {}, {}, ["%i = gpu.global_id x"]
        for name, (_, type) in inputs.items():
            arguments[f"{name}_in"] = buffer = f"{count}x{STORED.get(type, type)}"
            loaded = f"{name}_stored" if type in STORED else name
            lines.append(f"{loaded} = memref.load {name}_in[%i] : memref<{buffer}>")
            if type in STORED:
                lines.append(f"{name} = {CASTS[type][0]} {loaded} : {STORED[type]} to {type}")
        for number, (text, type) in enumerate(expressions):
            *before, last = text.split("\n")
            value = f"%r{number}"
            results[f"{value}_out"] = buffer = f"{count}x{STORED.get(type, type)}"
            lines += [*before, f"{value} = {last}"]
            stored = f"{value}_stored" if type in STORED else value
            if type in STORED:
                lines.append(f"{stored} = {CASTS[type][1]} {value} : {type} to {STORED[type]}")
            lines.append(f"memref.store {stored}, {value}_out[%i] : memref<{buffer}>")
        text = one_kernel(arguments, results, "\n".join(lines), grid=(count, 1, 1))
        return self.run(text, *(np.asarray(a).astype(dtype(t)) for a, t in inputs.values()))


# The types that no buffer holds: what stands for each, and the casts from and to that.
STORED = {"i1": "i8", "index": "i32"}
CASTS = {"i1": ("arith.trunci", "arith.extui"), "index": ("arith.index_cast", "arith.index_cast")}


def dtype(type):
    return ir.dtype_of(parse_attribute(STORED.get(type, type)))
