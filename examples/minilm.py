"""Ranks sentences by how close they are in meaning to a query, with MiniLM.

Each sentence is a request of its own length, and one program answers them all.
"""

import argparse
import timeit
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Fusing two loops saves a trip through memory.",
    "Our train leaves from platform four at noon.",
    "A profiler shows where the code spends its time.",
    "The floor is made of marble chips set in cement.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How can I make my program faster?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="cpu", help="cpu (the default) or vulkan")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    texts = [options.query, *options.sentences]
    requests = [tokenizer(text, truncation=True, return_tensors="pt").input_ids for text in texts]

    def embed(tokens: torch.Tensor) -> Any:
        return torch.nn.functional.normalize(model(tokens).last_hidden_state.sum(1))

    settings = {"device": options.device}
    compiled = torch.compile(embed, backend="terrazzo", dynamic=True, options=settings)
    embeddings = torch.cat([*map(compiled, requests)])
    torch.testing.assert_close(embeddings, torch.cat([*map(embed, requests)]), rtol=0, atol=1e-4)

    print(options.query)
    scores = embeddings[1:] @ embeddings[0]
    for score, sentence in sorted(zip(scores.tolist(), texts[1:], strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")
    seconds = min(timeit.repeat(lambda: [*map(compiled, requests)], number=1, repeat=5))
    print(f"\n{len(texts) / seconds:.0f} sentences/s on {options.device}")


if __name__ == "__main__":
    main()
