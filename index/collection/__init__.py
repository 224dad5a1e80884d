"""A collection, with what Python, the command line and the service all ask of it.

Methods that report return what the HTTP API sends.
"""

from index.collection.base import exists, model_info
from index.collection.exploring import Exploring
from index.collection.labelling import Labelling
from index.collection.moving import Moving
from index.collection.reading import Reading
from index.collection.writing import Writing

__all__ = ["Collection", "exists", "model_info"]


class Collection(Reading, Writing, Exploring, Labelling, Moving):
    """Safe to share between threads, and with other processes that open the same collection.

    What a method has written is durable when it returns.
    """
