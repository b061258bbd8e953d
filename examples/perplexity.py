"""The surprise of each token under distilgpt2, its perplexity, and a temperature tested on held-out text.

Needs torch and transformers, and downloads the model (about 350 MB). The text is a file of your choice, or
else the language reference that comes with Python.
"""

import argparse
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gibbs

MODEL = "distilbert/distilgpt2"
PASSAGES, LENGTH = 48, 64


def passages(tokenizer, text):
    """Runs of tokens spread over the text, a row each."""
    tokens = torch.tensor(tokenizer(re.sub(r"\s+", " ", text), verbose=False)["input_ids"])
    if len(tokens) < PASSAGES * LENGTH:
        raise SystemExit(f"the text has {len(tokens)} tokens, and at least {PASSAGES * LENGTH} are needed")
    return tokens[: len(tokens) // PASSAGES * PASSAGES].reshape(PASSAGES, -1)[:, :LENGTH].contiguous()


@torch.no_grad()
def predict(model, tokens):
    """The logits for each next token, those tokens, and the model's own loss."""
    output = model(tokens, labels=tokens)
    return output.logits[:, :-1].numpy(), tokens[:, 1:].numpy(), output.loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path)
    path = parser.parse_args().text
    text = path.read_text("utf-8") if path else " ".join(dict.fromkeys(topics.values()))
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    rows, loss = passages(tokenizer, text), gibbs.CrossEntropy()

    logits, tokens, own_loss = predict(model, rows[::2].contiguous())
    p = loss.given(logits)
    print("The surprise of the first tokens, in bits:")
    for token, log_prob in zip(tokens[0, :12], p.log_prob(tokens)[0], strict=False):
        print(f"{tokenizer.decode(token)!r:>20} {-log_prob / np.log(2):6.2f}")
    found = gibbs.surprise(p, tokens)
    np.testing.assert_allclose(found.mean, own_loss, rtol=1e-5)
    print(f"\nMean of {tokens.size} tokens: {found.mean:.5f} nats; the model's own loss is {own_loss:.5f}")
    print(f"Perplexity: {found.perplexity:.1f}")

    # The tokens of one passage are not independent, so errors are clustered by passage.
    passage = np.repeat(np.arange(len(tokens)), tokens.shape[1])
    fit = gibbs.fit_noise(loss, tokens, logits)
    low, high = np.exp(fit.conf_int(groups=passage)[0])
    print(f"Temperature: {fit.scale:.3f} (95% interval {low:.3f} to {high:.3f})")

    logits, tokens, _ = predict(model, rows[1::2].contiguous())
    models = {"as trained": loss.given(logits), "fitted temperature": fit.given(logits)}
    print("\nOn held-out passages:")
    print(gibbs.compare({name: q.log_prob(tokens).ravel() for name, q in models.items()}, groups=passage))


if __name__ == "__main__":
    main()
