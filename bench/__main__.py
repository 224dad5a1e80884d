"""`python -m bench`. Let nothing else run meanwhile."""

import shlex
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from bench.harness.rows import print_rows
from embed.system.console import command_line, run_command, say

app = command_line("Measure Lookalike beside its peers.")

AsJson = Annotated[bool, typer.Option("--json")]
Images = Annotated[Path, typer.Argument(help="A folder tree of images.")]
Sets = Annotated[list[Path], typer.Argument(help="Folders that hold pool/ and eval/.")]
Web = Annotated[Path, typer.Argument(help="A folder of web photos.")]
Camera = Annotated[Path, typer.Argument(help="A folder of camera photos.")]
Small = Annotated[Path, typer.Argument(help="A folder of small images.")]
Model = Annotated[str | None, typer.Option(help="[default: the newest]")]


@app.command()
def quality(
    sets: Sets,
    options: Annotated[str, typer.Option(help="For train.run.")] = "",
    larger: Annotated[bool, typer.Option(help="Also score DINOv2-B, which is slow.")] = True,
    as_json: AsJson = False,
) -> None:
    """Train on each pool, and score the model and stock DINOv2 on each eval."""
    from bench.quality import measure

    rows = (row for folder in sets for row in measure(folder, shlex.split(options), larger))
    print_rows(rows, as_json)


@app.command()
def precision(
    sets: Sets,
    model: Annotated[
        list[str] | None, typer.Option(help="[default: stock ResNet-50 and DINOv2-S]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score the file that this machine serves against fp32, on each eval."""
    from bench.precision import measure

    print_rows((row for folder in sets for row in measure(folder, model)), as_json)


@app.command()
def feedback(
    sets: Sets,
    model: Annotated[list[str], typer.Option(help="One for each set, trained on its pool.")],
    as_json: AsJson = False,
) -> None:
    """Feedback, suggestions, suspects, picks and novelty on each eval, against the usual ways."""
    from bench.feedback import measure

    print_rows(measure(sets, model), as_json)


@app.command()
def labels(
    folder: Annotated[Path, typer.Argument(help="Holds pool/ and eval/.", metavar="SET")],
    model: Annotated[str, typer.Option(help="Trained on its pool without labels.")],
    seed: Annotated[list[int] | None, typer.Option(help="[default: 0, 1 and 2]")] = None,
    as_json: AsJson = False,
) -> None:
    """Train with ten labels a class, once for each seed, and score that against the model."""
    from bench.labels import measure
    from embed.model import load_model

    print_rows(measure(folder, load_model(model), seed or [0, 1, 2]), as_json)


@app.command()
def applications(
    images: Images,
    model: Model = None,
    size: Annotated[int, typer.Option(help="Of the large collection.", min=2000)] = 100_000,
    as_json: AsJson = False,
) -> None:
    """Shaped and bulk searches, bulk upserts and shared models, on crops of the images."""
    from bench.applications import measure

    print_rows(measure(images, model, size), as_json)


@app.command()
def fashion(folder: Path, source: Path = Path("/usr/share/datasets/fashion-mnist")) -> None:
    """Make a set for `quality` from Debian's package dataset-fashion-mnist."""
    from bench.data.fashion import write_fashion

    write_fashion(source, folder)


@app.command()
def train(
    images: Annotated[Path | None, typer.Option(help="[default: generated JPEGs]")] = None,
    steps: Annotated[int, typer.Option(help="Of 64 images each.", min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """Training on the CPU against lightly (the `bench` extra), and its memory."""
    from bench.train_cpu import measure

    print_rows(measure(images, steps), as_json)


@app.command()
def search(
    images: Images,
    model: Model = None,
    size: Annotated[list[int] | None, typer.Option(help="[default: 100000 and 1000000]")] = None,
    as_json: AsJson = False,
) -> None:
    """Collections of real embeddings, of crops of the images, against autofaiss."""
    from bench.search import measure

    print_rows(measure(images, model, size or [100_000, 1_000_000]), as_json)


@app.command()
def embed(web: Web, camera: Camera, small: Small, as_json: AsJson = False) -> None:
    """Folders of photos against fastembed, timm and ONNX Runtime; the command line's overheads."""
    from bench.embed import measure_commands, measure_models

    print_rows(chain(measure_models(web, camera), measure_commands(small)), as_json)


@app.command()
def http(web: Web, camera: Camera, small: Small, as_json: AsJson = False) -> None:
    """The service against eager PyTorch behind BentoML, infinity and an empty method."""
    from bench.http import measure_embed, measure_search

    print_rows(chain(measure_embed(web, camera), measure_search(small)), as_json)


@app.command()
def growth(
    images: Images,
    size: Annotated[int, typer.Option(help="The usual number of images.", min=2000)] = 10_000,
    as_json: AsJson = False,
) -> None:
    """Every command and route on crops of the images, at a usual size and at ten times that."""
    from bench.growth import measure

    print_rows(measure(images, size), as_json)


@app.command()
def duplicates(
    sets: Annotated[
        list[str], typer.Argument(help="Folders, or documents, screenshots, products or parts.")
    ],
    images: Annotated[int, typer.Option(help="The most to take from a folder.", min=5)] = 5000,
    copies: Annotated[int, typer.Option(help="The most to plant.", min=5)] = 500,
    seed: int = 1,
    as_json: AsJson = False,
) -> None:
    """Plant copies among each set's images, and find them, against imagededup."""
    from bench.duplicates import measure

    print_rows((row for each in sets for row in measure(each, images, copies, seed)), as_json)


@app.command()
def gpu(
    tiny: Annotated[bool, typer.Option("--tiny", help="A dry run on the CPU.")] = False,
    compile: Annotated[bool, typer.Option("--compile", help="Adds minutes of compiling.")] = False,
    weights: Annotated[
        Path | None, typer.Option(help="DINOv2-S's, if they are not cached.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check training and embedding on a GPU against the CPU, time them, and try the default."""
    from bench.train_gpu import measure

    rows = measure(tiny, compile)
    try:
        from bench import adapt_gpu, embed_gpu
    except ImportError as error:
        say(f"embedding and the default recipe are not checked: {error}")
    else:
        rows = chain(rows, embed_gpu.measure(tiny), () if tiny else adapt_gpu.measure(weights))
    print_rows(rows, as_json)


run_command(app)
