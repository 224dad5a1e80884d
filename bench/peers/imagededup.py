"""imagededup on a folder: the pairs that each of its methods finds, at its default threshold."""

import json
import logging
import sys
from urllib.error import URLError

from imagededup import methods  # type: ignore[import-not-found]

if __name__ == "__main__":
    logging.disable(logging.INFO)
    finders = [getattr(methods, f"{kind}Hash")(verbose=False) for kind in "PDAW"]
    try:
        finders.append(methods.CNN(verbose=False))
    except URLError as error:
        print(f"imagededup's CNN is left out, for want of its weights: {error}", file=sys.stderr)
    pairs = {}
    for method in finders:
        found = method.find_duplicates(image_dir=sys.argv[1])
        pairs[type(method).__name__] = [[one, other] for one in found for other in found[one]]
    print(json.dumps(pairs))
