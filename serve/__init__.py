"""The BentoML service: a thin layer over `index`."""

import os

from bentoml._internal.utils.analytics.usage_stats import do_not_track

import lookalike  # noqa: F401 (which names a file of the user's that hides one of our packages)

# `bentoml serve` reads and caches this before it imports us, but reports only afterwards.
os.environ["BENTOML_DO_NOT_TRACK"] = "True"
do_not_track.cache_clear()
