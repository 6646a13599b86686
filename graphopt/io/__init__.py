"""Loading and saving: files, bytes and protos. Other packages use only the names exported here."""

from graphopt.io.atomic import atomic_write
from graphopt.io.decoding import function_from_proto
from graphopt.io.encoding import declaration_sizes, node_to_proto, serialized_chunks, serialized_size, to_proto
from graphopt.io.feeds import load_feeds, save_arrays
from graphopt.io.in_memory_data import InMemoryData
from graphopt.io.loading import Source, load, load_with
from graphopt.io.pickling import pack_models, unpack_models
from graphopt.io.samples import Samples
from graphopt.io.saving import check_suffix, save, save_with_data_named
from graphopt.io.spool import Spool
from graphopt.io.tensors import tensor_to_proto
from graphopt.io.types import type_from_proto, type_to_proto
from graphopt.io.wire import MAX_MESSAGE_BYTES

__all__ = [
    "MAX_MESSAGE_BYTES",
    "InMemoryData",
    "Samples",
    "Source",
    "Spool",
    "atomic_write",
    "check_suffix",
    "declaration_sizes",
    "function_from_proto",
    "load",
    "load_feeds",
    "load_with",
    "node_to_proto",
    "pack_models",
    "save",
    "save_arrays",
    "save_with_data_named",
    "serialized_chunks",
    "serialized_size",
    "tensor_to_proto",
    "to_proto",
    "type_from_proto",
    "type_to_proto",
    "unpack_models",
]
