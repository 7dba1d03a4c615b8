"""Continues a text with GPT-2, and checks that `transformers` alone picks the same tokens.

The key-value cache grows with each token. Its length is symbolic, so compiling stops after three.
"""

import argparse
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
    parser.add_argument("--tokens", type=int, default=32, help="how many to write")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or vulkan")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL)
    prompt, most = tokenizer(options.prompt, return_tensors="pt"), model.config.n_positions
    length = prompt.input_ids.shape[1]
    if not length or not 0 < options.tokens <= most - length:
        parser.error(f"needs a prompt and some tokens to write, {most} at most in all")

    def write(count: int) -> Any:
        return model.generate(**prompt, max_new_tokens=count, do_sample=False, eos_token_id=None)

    theirs = write(options.tokens)
    model.compile(backend="terrazzo", options={"device": options.device})
    start = time.perf_counter()
    write(min(options.tokens, 3))
    compiled = time.perf_counter()
    ours = write(options.tokens)
    speed = options.tokens / (time.perf_counter() - compiled)
    print(tokenizer.decode(ours[0]))
    print(f"\n{speed:.1f} tokens/s on {options.device}, after {compiled - start:.0f} s to compile")

    torch.testing.assert_close(ours, theirs)
    print("The tokens equal those of transformers")


if __name__ == "__main__":
    main()
