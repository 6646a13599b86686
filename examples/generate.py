"""Greedy generation with a decoder that takes and returns its key/value cache.

    python examples/generate.py MODEL --tokenizer tokenizer.json --prompt "The capital of France is"
    python examples/generate.py MODEL --prompt 504 3575 282 --tokens 20

The model has the inputs `input_ids`, `attention_mask`, perhaps `position_ids`, and a key and a value for each layer.
Its outputs are the logits, and then the new keys and values in the same order. Text needs the package tokenizers 1.x.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np

import graphopt


def generate(decoder: graphopt.InferenceSession, prompt: list[int], count: int, head_size: int) -> Iterator[int]:
    inputs = {value.name: value for value in decoder.get_inputs()}
    cache = {}
    for name, past in inputs.items():
        if name.startswith("past"):
            _, heads, _, size = past.shape
            shape = 1, heads, 0, size if isinstance(size, int) else head_size
            cache[name] = np.zeros(shape, np.float16 if past.type == "tensor(float16)" else np.float32)

    fresh, seen = prompt, 0
    for _ in range(count):
        total = seen + len(fresh)
        numbers = {"input_ids": fresh, "attention_mask": [1] * total, "position_ids": range(seen, total)}
        feeds = {name: np.array([numbers[name]], np.int64) for name in numbers.keys() & inputs}
        logits, *presents = decoder.run(None, feeds | cache)
        cache, fresh, seen = dict(zip(cache, presents, strict=True)), [int(logits[0, -1].argmax())], total
        yield fresh[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--tokenizer", help="the model's tokenizer.json; without it, the prompt is token ids")
    parser.add_argument("--prompt", nargs="+", default=["1"])
    parser.add_argument("--tokens", type=int, default=20, help="the most to generate")
    parser.add_argument("--head-size", type=int, default=64, help="if the model's inputs leave it open")
    args = parser.parse_args()
    if args.tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(args.tokenizer).compile()
        prompt = list(tokenizer.encode(" ".join(args.prompt)).ids)
    elif all(word.isdecimal() for word in args.prompt):
        prompt = list(map(int, args.prompt))
    else:
        parser.error("a prompt in words needs --tokenizer")
    if not prompt:
        parser.error("the prompt is empty")

    tokens, times = [], []
    for token in generate(graphopt.InferenceSession(args.model), prompt, args.tokens, args.head_size):
        if args.tokenizer and not tokenizer.decode([token]):  # a special token, which ends the text
            break
        tokens.append(token)
        times.append(time.perf_counter())
    print(tokenizer.decode(prompt + tokens) if args.tokenizer else " ".join(map(str, tokens)))
    if len(times) > 2:  # the first two steps plan the run: one for a prompt, and one for a token
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
