"""Which fields a collection's metadata has, and their usual values."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from index.metadata import Json, Value, fields_of, from_value

MAX_FIELDS, MAX_VALUES = 1000, 200


def summarise_fields(images: Iterable[Json]) -> Json:
    """The most frequent first, both the fields and each one's values."""
    having, values = Counter[str](), defaultdict[str, Counter[Value]](Counter)
    for image in images:
        own = dict.fromkeys(fields_of(image["metadata"]))
        having.update(dict.fromkeys((name for name, _ in own), 1))
        for name, value in own:
            values[name][value] += 1
    fields = [
        {
            "name": name,
            "images": count,
            "distinct": len(values[name]),
            "values": [from_value(value) for value, _ in values[name].most_common(MAX_VALUES)],
        }
        for name, count in having.most_common(MAX_FIELDS)
    ]
    return {"total": len(having), "fields": fields}
