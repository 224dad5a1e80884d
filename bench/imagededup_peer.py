"""imagededup on a folder: the pairs that each of its methods finds, at its default threshold."""

import json
import logging
import sys
from urllib.error import URLError

from imagededup.methods import CNN, AHash, DHash, PHash, WHash

if __name__ == "__main__":
    logging.disable(logging.INFO)
    methods = [method(verbose=False) for method in (PHash, DHash, AHash, WHash)]
    try:
        methods.append(CNN(verbose=False))
    except URLError as error:
        print(f"imagededup's CNN is left out, for want of its weights: {error}", file=sys.stderr)
    pairs = {}
    for method in methods:
        found = method.find_duplicates(image_dir=sys.argv[1])
        pairs[type(method).__name__] = [[one, other] for one in found for other in found[one]]
    print(json.dumps(pairs))
