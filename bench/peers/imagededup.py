"""imagededup on a folder: the pairs that each of its methods finds, at its default threshold."""

import json
import logging
import sys
from pathlib import Path

from imagededup import methods  # type: ignore[import-not-found]
from torch.hub import get_dir

if __name__ == "__main__":
    logging.disable(logging.INFO)
    finders = [getattr(methods, f"{kind}Hash")(verbose=False) for kind in "PDAW"]
    if any(Path(get_dir()).glob("checkpoints/mobilenet_v3_small-*")):
        finders.append(methods.CNN(verbose=False))
    else:
        print("imagededup's CNN is left out: torch's cache lacks its weights", file=sys.stderr)
    pairs = {}
    for method in finders:
        found = method.find_duplicates(image_dir=sys.argv[1])
        pairs[type(method).__name__] = [[one, other] for one in found for other in found[one]]
    print(json.dumps(pairs))
