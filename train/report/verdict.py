"""The sentence with which a report opens, and what follows from it."""

from math import sqrt

from train.adapt.selection import Result
from train.adapt.selection.candidates import START
from train.settings import Settings


def verdict(settings: Settings, result: Result) -> str:
    start = "the start" if settings.pretrained else "the start, which was untrained"
    if result.kept == START and not result.metric:
        why = "nothing scored higher on your labels" if result.scores else "nothing was trained"
        return f"The new model is the same as {start}, since {why}."
    if result.scores:
        before, after = result.scores[START], max(result.scores.values())
        # Of a difference between two shares, as if each query had one neighbour: an upper bound.
        error = sqrt(sum(p * (100 - p) for p in (before, after)) / max(1, result.scored))
        is_sure = after - before > 2 * error
        return (
            f"The new model is {'better' if is_sure else 'perhaps better'} than {start}: "
            f"{after:.1f}% of the neighbours of your {result.scored:,} labelled images have their "
            f"class, against {before:.1f}%, which is "
            + ("more than chance explains." if is_sure else "a gap that chance could explain.")
        )
    before, after = (result.evidence[f"steady_{when}"] for when in ("before", "after"))
    return (
        f"The new model is {'probably' if after > before else 'perhaps no'} better than {start}: "
        f"{after:.0%} of an image's neighbours stay when it is cropped or recoloured, "
        f"against {before:.0%}, which is a sign but no proof."
    )
