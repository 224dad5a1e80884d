"""What a backbone's name stands for: one of timm's own, or a repository of its kind on the hub."""

import difflib
import json
import re
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
import timm
from huggingface_hub.errors import HfHubHTTPError
from timm.models import PretrainedCfg

from embed.errors import LookalikeError, first_line

_HUB = re.compile("hf[-_]hub:")


class Entry(NamedTuple):
    architecture: str
    config: Any  # timm's: the published weights, and the input that they expect
    arguments: dict[str, Any]

    def create(self, pretrained: bool = False, **options: Any) -> Any:
        options = self.arguments | options
        return timm.create_model(self.architecture, pretrained, self.config, **options)


@cache
def look_up(backbone: str) -> Entry:
    name = _HUB.sub("", backbone).removeprefix("timm/")
    with suppress(RuntimeError):  # a known architecture with an unknown tag
        if "/" not in name and timm.is_model(name) and (config := timm.get_pretrained_cfg(name)):
            return Entry(name.partition(".")[0], config, {})
    if _HUB.match(backbone):
        return _from_hub(_HUB.sub("", backbone))
    raise LookalikeError(f"timm has no backbone {backbone!r}: {_hint(backbone)}")


def cached_weights(backbone: str) -> str | None:
    """The file of its published weights, if they were downloaded before."""
    config = look_up(backbone).config
    if not config.hf_hub_id or config.hf_hub_filename:
        return None
    return _cached(config.hf_hub_id, "model.safetensors")


def reach_hub(repository: str) -> None:
    """Fail at once if a download cannot work: the client would retry for a minute."""
    with suppress(HfHubHTTPError):  # any answer will do; the download judges it
        hub.get_hf_file_metadata(hub.hf_hub_url(_split(repository)[0], "config.json"), timeout=30)


def _from_hub(repository: str) -> Entry:
    try:
        if not (file := _cached(repository, "config.json")):
            reach_hub(repository)
            name, revision = _split(repository)
            file = str(hub.hf_hub_download(name, "config.json", revision=revision))
        stored = json.loads(Path(file).read_bytes())
    except Exception as error:  # the hub's client has no narrower base
        problem = f"cannot get {repository} from huggingface.co ({first_line(error)[:200]})"
        raise LookalikeError(f"{problem}: {_hint(repository)}") from error
    if not timm.is_model(architecture := stored.get("architecture", "")):
        raise LookalikeError(f"{repository} is not a timm model: {_hint(repository)}")
    # The repository says what its weights expect, but not where else to get them.
    known = {field.name for field in fields(PretrainedCfg)} - {
        "url",
        "file",
        "source",
        "state_dict",
    }
    config = {
        key: value for key, value in stored.get("pretrained_cfg", stored).items() if key in known
    }
    config |= {"hf_hub_id": repository, "custom_load": False}
    return Entry(architecture, PretrainedCfg(**config), stored.get("model_args") or {})


def _cached(repository: str, filename: str) -> str | None:
    name, revision = _split(repository)
    file = hub.try_to_load_from_cache(name, filename, revision=revision)
    return file if isinstance(file, str) else None


def _split(repository: str) -> tuple[str, str | None]:
    name, _, revision = repository.partition("@")
    return name, revision or None


def _hint(backbone: str) -> str:
    """Another library's name for the same network has the same words, in another order."""
    name = backbone.rpartition("/")[2].lower().replace("with-registers", "reg4")
    words, published = re.split("[-_.]", name), timm.list_pretrained()
    alike = (each for each in published if all(word in each for word in words))
    guesses = sorted(alike, key=len)[: 1 if "/" in backbone else 0]
    guesses = guesses or difflib.get_close_matches(name, timm.list_models() + published, n=3)
    return f"did you mean {', '.join(guesses)}?" if guesses else "see timm.list_models()"
