"""`examples/chat.py`, with a tiny model of random weights in place of the download."""

from itertools import islice

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
chat = pytest.importorskip("examples.chat")


def test_the_writer_picks_the_tokens_of_transformers(monkeypatch):
    monkeypatch.setattr(chat, "CONTEXT", 16)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=48,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        eos_token_id=None,
        initializer_range=0.2,
    )
    model = transformers.LlamaForCausalLM(config)
    writer = chat.Writer(config, {name: x.numpy() for name, x in model.state_dict().items()})
    for text in [5, 6, 7], [5, 6, 9, 9, 3], [5, 6, 9, 9, 3], [4]:
        written = list(islice(writer.tokens_after(text), 5))
        theirs = model.generate(
            torch.tensor([text]), max_new_tokens=5, repetition_penalty=chat.REPETITION_PENALTY
        )
        assert text + written == theirs[0].tolist()
    assert len(list(writer.tokens_after([1] * 14))) == 3
