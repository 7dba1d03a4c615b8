"""LLVM's code generator: from the text of its IR to an object file.

Nothing can interrupt LLVM, so a long text goes to a child process, which Ctrl-C ends. The child
runs this file as a script, and so imports none of the compiler.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from terrazzo.artifact import Target
from terrazzo.support import Error

# So many lines take LLVM about two seconds, beside which starting a process is little.
LONG_TEXT_LINES = 30_000
# The attribute of a function whose loops carry their state in small buffers on the stack.
PROMOTE = '"terrazzo-promote"'
_KILLED = -9
_ROOT = str(Path(__file__).parents[3])  # An editable install may not have it in `sys.path`.


def object_file_of(text: str, target: Target) -> bytes:
    """Few IR passes run: the text is already vectorised SSA, so they would only take time."""
    target_machine(target)  # Its error belongs in this process.
    # In a program that embeds Python, the executable is that program.
    has_python = os.path.basename(sys.executable or "").lower().startswith("python")
    if has_python and text.count("\n") > LONG_TEXT_LINES:
        with suppress(OSError):  # The system may allow no more processes.
            return _generate_in_child(text, target)
    return _generate(text, target)


@cache
def target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        platform = llvm.Target.from_triple(target.triple)
    except RuntimeError:
        raise Error(f"cannot generate code for the triple '{target.triple}'") from None
    return platform.create_target_machine(
        cpu=target.model, features=",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )


def _generate(text: str, target: Target) -> bytes:
    machine = target_machine(target)
    # A context keeps every constant that it has seen, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        if PROMOTE in text:
            _promote_to_registers(parsed, machine)
        object_file: bytes = machine.emit_object(parsed)
    return object_file


def _promote_to_registers(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """A buffer becomes registers once its indices are constant, so short loops are unrolled."""
    for function in module.functions:
        if any(PROMOTE.encode() in attribute for attribute in function.attributes):
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
            passes = llvm.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_loop_unroll_pass()
            passes.add_instruction_combine_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(function, builder)


def _generate_in_child(text: str, target: Target) -> bytes:
    # With -S, no hook of the site runs and prints. A session of its own keeps a terminal's Ctrl-C
    # from the child, since the handler here may choose to carry on.
    child = subprocess.run(
        [sys.executable, "-S", "-P", __file__],
        input=pickle.dumps((text, target)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join([_ROOT, *map(str, sys.path)])},
        capture_output=True,
        start_new_session=True,
        check=False,
    )
    if child.returncode == _KILLED:
        raise Error("LLVM was killed, most likely because the machine ran out of memory")
    if child.returncode != 0:
        complaint = child.stderr.decode(errors="replace")
        raise RuntimeError(f"LLVM ended with the status {child.returncode}\n{complaint}")
    return child.stdout


if __name__ == "__main__":
    sys.stdout.buffer.write(_generate(*pickle.load(sys.stdin.buffer)))
