"""Times models on the GPU, beside PyTorch if it is installed: `python -m tests.runtime.cuda.timings`.

Both start from NumPy inputs and end with NumPy outputs, and both compute float32 without TF32. PyTorch runs eagerly,
with cuDNN and its fused attention.
"""

import functools
import importlib.util
import statistics
import time

import numpy as np

import graphopt
from tests.runtime.cuda import models

MINILM = {"length": 128, "width": 384, "heads": 12, "layers": 6, "vocabulary": 30522}
BERT = {"length": 128, "width": 768, "heads": 12, "layers": 12, "vocabulary": 30522}
RESNET50 = {"size": 224, "width": 64, "blocks": (3, 4, 6, 3), "classes": 1000}
LSTM = {"length": 128, "width": 512, "hidden": 256}


def torch_encoder(torch, *, length, width, heads, layers, vocabulary):
    nn = torch.nn
    words, positions, norm = nn.Embedding(vocabulary, width), nn.Embedding(512, width), nn.LayerNorm(width)
    make_layer = functools.partial(nn.TransformerEncoderLayer, width, heads, 4 * width, 0.0, "gelu", batch_first=True)
    stack = nn.Sequential(*(make_layer() for _ in range(layers)))

    def forward(tokens):
        return stack(norm(words(tokens) + positions(torch.arange(length, device="cuda")))).mean(1)

    return nn.ModuleList([words, positions, norm, stack]), forward


def torch_resnet(torch, *, size, width, blocks, classes):
    nn = torch.nn

    def conv(channels, filters, kernel, stride=1):
        return nn.Conv2d(channels, filters, kernel, stride, kernel // 2)

    stem, channels, pairs = nn.Sequential(conv(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)), width, []
    for stage, count in enumerate(blocks):
        narrow = width << stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            path = conv(channels, narrow, 1), nn.ReLU(True), conv(narrow, narrow, 3, stride), nn.ReLU(True)
            shortcut = nn.Identity() if block else conv(channels, 4 * narrow, 1, stride)
            pairs.append((nn.Sequential(*path, conv(narrow, 4 * narrow, 1)), shortcut))
            channels = 4 * narrow
    head = nn.Linear(channels, classes)

    def forward(x):
        x = stem(x)
        for path, shortcut in pairs:
            x = path(x).add_(shortcut(x)).relu_()
        return head(x.mean((2, 3)))

    return nn.ModuleList([stem, head, *(part for pair in pairs for part in pair)]), forward


def torch_lstm(torch, *, length, width, hidden):
    layer = torch.nn.LSTM(width, hidden, bidirectional=True)
    return layer, lambda x: layer(x)[0].mean(0)


CASES = [
    ("MiniLM-sized encoder", models.encoder, torch_encoder, MINILM, (1, 32)),
    ("BERT-base-sized encoder", models.encoder, torch_encoder, BERT, (1, 32)),
    ("ResNet-50", models.resnet, torch_resnet, RESNET50, (1, 32)),
    ("bidirectional LSTM", models.lstm, torch_lstm, LSTM, (1, 32)),
]


def median_milliseconds(run, warm_ups=4, repeats=21):
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warm_ups:])


def time_torch(torch, forward, array):
    with torch.inference_mode():
        return median_milliseconds(lambda: forward(torch.from_numpy(array).cuda()).cpu().numpy())


def main():
    import cupy

    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{name}, CuPy {cupy.__version__}, PyTorch {torch.__version__ if torch else 'not installed'}; median ms")
    if torch and not torch.cuda.is_available():
        torch = None
    if torch:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print("| Model | Type | Batch | graphopt | With CUDA graphs | PyTorch |\n|---|---|--:|--:|--:|--:|")
    for title, build, build_torch, sizes, batches in CASES:
        for dtype in ("float32", "float16"):
            model, feeds = build(dtype, batch=max(batches), **sizes)
            providers = [[("cuda", {"enable_cuda_graph": flag})] for flag in (0, 1)]
            sessions = [graphopt.InferenceSession(model, providers=each, strict=True) for each in providers]
            [(name, largest)] = feeds.items()
            if torch:
                with torch.device("cuda"):
                    module, forward = build_torch(torch, **sizes)
                module.to(getattr(torch, dtype)).eval()
            for batch in batches:
                array = np.ascontiguousarray(largest[:, :batch] if build is models.lstm else largest[:batch])
                runs = [functools.partial(session.run, None, {name: array}) for session in sessions]
                ours = " | ".join(f"{median_milliseconds(run):.2f}" for run in runs)
                theirs = f"{time_torch(torch, forward, array):.2f}" if torch else ""
                print(f"| {title} | {dtype} | {batch} | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
