"""Greedy generation with a decoder that takes and returns its key/value cache.

    python examples/generate.py MODEL --prompt 504 3575 282 --tokens 20

The model has the inputs `input_ids`, `attention_mask`, `past.0.key`, `past.0.value`, ..., and the outputs `logits`,
`present.0.key`, `present.0.value`, ...
"""

import argparse

import numpy as np

import graphopt


def generate(decoder: graphopt.InferenceSession, prompt: list[int], count: int) -> list[int]:
    keys = [value for value in decoder.get_inputs() if value.name.endswith(".key")]
    empty = [np.zeros((1, key.shape[1], 0, key.shape[3]), np.float32) for key in keys]
    cache = [(nothing, nothing) for nothing in empty]  # a (key, value) pair for each layer

    tokens, fresh = list(prompt), list(prompt)
    for _ in range(count):
        logits, cache = decoder(input_ids=[fresh], attention_mask=[[1] * len(tokens)], past=cache)
        fresh = [int(logits[0, -1].argmax())]
        tokens += fresh
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--prompt", type=int, nargs="+", default=[1], help="token ids")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    args = parser.parse_args()
    print(*generate(graphopt.InferenceSession(args.model), args.prompt, args.tokens))


if __name__ == "__main__":
    main()
