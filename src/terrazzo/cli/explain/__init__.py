"""`terrazzo explain`: list a program's kernels, and why they are as they are."""

import argparse
from collections.abc import Sequence

from terrazzo.cli.explain.page import to_html
from terrazzo.cli.explain.wording import to_text
from terrazzo.cli.files import check_apart, read_bytes, write_text
from terrazzo.cli.progress import showing
from terrazzo.cli.usage import add_program, command_parser
from terrazzo.compiler.building import compiling
from terrazzo.compiler.explanation import explain
from terrazzo.compiler.pipeline import target_for
from terrazzo.frontends.formats import as_text, model_in
from terrazzo.text import parse


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    check_apart([options.program], options.html, "-")
    source = as_text(options.program, model_in(*read_bytes(options.program)))
    command = ["explain", f"--device={options.device}", *["--profile"] * options.profile]
    with (
        showing(f"{'Profiling' if options.profile else 'Compiling'} {source.name}"),
        compiling(source, target_for(options.device), command),
    ):
        explanation = explain(parse(source.text, source.name), options.device, options.profile)
    if options.html is not None:
        write_text(options.html, to_html(explanation))
    if options.html != "-":
        write_text("-", to_text(explanation))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "explain",
        "List a program's kernels: what went into each, its tile and schedule, its cost, and why\n"
        "fusion stopped there.",
        "terrazzo explain model.mlir",
        "terrazzo explain model.mlir --profile --html kernels.html",
    )
    add_program(parser)
    parser.add_argument("--device", default="cpu", help="cpu, vulkan or vulkan:N (default: cpu)")
    parser.add_argument("--profile", action="store_true", help="time each kernel on its own")
    parser.add_argument("--html", metavar="FILE", help="also write a page with the kernels' graph")
    return parser
