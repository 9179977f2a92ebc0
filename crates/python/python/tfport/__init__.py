"""Reads TensorFlow models without TensorFlow, checks and runs them, and converts them to ONNX and to Vespa.

model = tfport.load("ranker/")
scores = model.run({"user": [7], "genre": ["drama"]})["score"]
tfport.convert("ranker/", to="onnx", output="ranker.onnx")
"""

from tfport import libraries
from tfport._commands import Conversion, check, convert, encode, encode_queries
from tfport._error import Error
from tfport._model import Model, Port, load
from tfport._native import VERSION as _VERSION
from tfport._native import set_threads
from tfport._parts import Channel, FixedEmbeddings, Shard, ShardedTable, ragged_gather

__version__ = _VERSION
__all__ = [
    "Channel",
    "Conversion",
    "Error",
    "FixedEmbeddings",
    "Model",
    "Port",
    "Shard",
    "ShardedTable",
    "check",
    "convert",
    "encode",
    "encode_queries",
    "libraries",
    "load",
    "ragged_gather",
    "set_threads",
]
