"""Batch inference spread over Dask's distributed scheduler.

    pip install "dask[distributed]"
    python examples/dask_batches.py MODEL rows.npy results.npy [--scheduler tcp://HOST:8786]

The model has one input and one output, each with the batch on its first axis. It is optimized once, here. The session
is then pickled to each worker, weights included, so the workers need graphopt but no access to the model's file.
"""

import argparse

import numpy as np
from distributed import Client

import graphopt


def predict(rows: np.ndarray, session: graphopt.InferenceSession) -> np.ndarray:
    return session(rows)


def predict_all(client: Client, session: graphopt.InferenceSession, rows: np.ndarray, batch_size: int) -> np.ndarray:
    remote = client.scatter(session, broadcast=True, hash=False)  # once for each worker, not once for each batch
    batches = client.scatter(np.split(rows, range(batch_size, len(rows), batch_size)), hash=False)
    return np.concatenate(client.gather(client.map(predict, batches, session=remote)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("rows", help="an .npy file of inputs")
    parser.add_argument("results", help="the .npy file to write")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--scheduler", help="its address; by default a cluster is started on this machine")
    parser.add_argument("--workers", type=int, default=2, help="the processes in that cluster")
    args = parser.parse_args()

    # Dask already gives each core a task, so an operator keeps to one thread.
    session = graphopt.InferenceSession(args.model, graphopt.SessionOptions(intra_op_num_threads=1))
    local = {"n_workers": args.workers, "host": "127.0.0.1", "dashboard_address": None}
    with Client(args.scheduler) if args.scheduler else Client(**local) as client:
        np.save(args.results, predict_all(client, session, np.load(args.rows), args.batch_size))


if __name__ == "__main__":
    main()
