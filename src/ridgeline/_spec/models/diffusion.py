"""From a diffusers config, or a catalog name, to a diffusion model at some size."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject, bundled_toml, read_json
from ridgeline._spec.diffusion_model import Canvas, DiffusionModel, VaeDecoder
from ridgeline._spec.model import Attention, Block, FeedForward, Matrix, Model, Tower
from ridgeline._spec.models.config import Config
from ridgeline._spec.models.diffusion_blocks import DESIGNS, Tokens
from ridgeline._spec.models.hub import PIPELINE_FILE

_LATENT_CHANNELS, _PACKED_CHANNELS = 16, 64  # of each VAE here; and as FLUX packs them, two by two
_MODELLED = (
    "Of diffusion models, Ridgeline has those of FLUX.1, Stable Diffusion 3, Wan and HunyuanVideo that start from text."
)
# Workloads that people ask for, and that no cost here describes.
_UNSUPPORTED = {
    "a UNet": r"unet|sd-?xl|stable-?diffusion-?(xl|v?[12])|sd-?[12](\.\d)?$|kandinsky|animatediff",
    "another diffusion model": (
        r"qwen-?image|cogvideo|pixart|ltx|mochi-1|hidream|flux.?2|flux.*-(kontext|fill)|dit-|sana\b|lumina|auraflow"
        r"|z-image|open-?sora|hunyuan-?(dit|image|video-?1\.5)|(wan|hunyuan).*(i2v|vace)|wan.?2\.2-5b"
    ),
}
_RECOMMENDERS = r"dlrm|dcn(-?v2)?$|deepfm|wide-?(and-)?deep|two-?tower|hstu|recommender|torchrec"


def diffusion_configs() -> dict[str, JsonObject]:
    return bundled_toml("diffusion")["models"]


def diffusion_name(name: str) -> str | None:
    def plain(text: str) -> str:
        return re.sub(r"[-_. ]", "", text.strip().lower())

    spellings = ((key, (key, entry["hub"], *entry.get("also", ()))) for key, entry in diffusion_configs().items())
    return next((key for key, known in spellings if plain(name) in map(plain, known)), None)


def unsupported(name: str) -> str | None:
    """Why, if this names a kind of workload that is not modelled."""
    plain = name.lower().rpartition("/")[2].replace("_", "-").replace(" ", "-")
    refusal = "which is unsupported: Ridgeline has no model of it."
    for kind, pattern in _UNSUPPORTED.items():
        if re.match(pattern, plain):
            return f"{name[:80]!r} is {kind}, {refusal} {_MODELLED}"
    return f"{name[:80]!r} is a recommender, {refusal}" if re.match(_RECOMMENDERS, plain) else None


def _encoder(name: str, text_tokens: int) -> Model:
    shape = bundled_toml("diffusion")["encoders"][name]
    hidden, heads, width, gated = shape["hidden"], shape["heads"], shape["width"], shape.get("gated", False)
    kv_heads, head_dim = shape.get("kv_heads", heads), hidden // heads
    attention = Attention(
        matrices=(
            Matrix("qkv", hidden, hidden + 2 * kv_heads * head_dim, "outputs"),
            Matrix("out", hidden, hidden, "inputs"),
        ),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        value_dim=head_dim,
        causal=False,
        rotary=False,
    )
    matrices = Matrix("up", hidden, width * (1 + gated), "outputs"), Matrix("down", width, hidden, "inputs")
    layer = attention, FeedForward(matrices=matrices, width=width, gated=gated)
    body = Tower(
        hidden=hidden,
        layers=shape["layers"],
        blocks=tuple(Block(sublayer, shape["layers"]) for sublayer in layer),
        fixed_tokens=shape.get("tokens", text_tokens),
    )
    return Model(name=name, architecture=name, kind="encoder", body=body, vocabulary=shape["vocabulary"])


def _nearest(value: int, unit: int, first: int = 0) -> int:
    return max(round((value - first) / unit), 0 if first else 1) * unit + first


def _check_canvas(canvas: Canvas, name: str, decoder: VaeDecoder, patch: tuple[int, int, int]) -> None:
    tall, wide = (side * decoder.pixels_per_latent for side in patch[1:])
    if canvas.width % wide or canvas.height % tall:
        nearest = f"{_nearest(canvas.width, wide)}x{_nearest(canvas.height, tall)}"
        cause = f"{name}'s patches of {wide}x{tall} pixels do not divide {canvas.width}x{canvas.height}"
        raise InputError(f"{cause}. The nearest valid value is {nearest}.", "size")
    if canvas.frames > 1 and not decoder.doubles_frames:
        raise InputError(f"{name} makes images. The nearest valid value is 1.", "frames")
    each = decoder.frames_per_latent
    first, unit = 1 + each * (patch[0] - 1), each * patch[0]
    if (canvas.frames - first) % unit:
        cause = f"{name} makes {first} and then multiples of {unit} more"
        raise InputError(f"{cause}. The nearest valid value is {_nearest(canvas.frames, unit, first)}.", "frames")


def with_pipeline(config: JsonObject, path: Path) -> JsonObject:
    """Adds what only the pipeline around a transformer's config says: what it starts from, and a second transformer."""
    index_path = path.absolute().parent.parent / PIPELINE_FILE
    if not (path.absolute().parent.name.startswith("transformer") and index_path.is_file()):
        return config
    index, usual = read_json(index_path), bundled_toml("diffusion")["pipelines"].get(str(config["_class_name"]))
    if usual and (kind := str(index.get("_class_name"))) != usual["class"]:
        raise InputError(f"{index_path}: {kind[:80]!r} is unsupported. {_MODELLED}")
    second = index.get("transformer_2")
    return config | ({"_transformers": 2} if isinstance(second, list) and any(second) else {})


def read_diffusion(
    config: Mapping[str, object], name: str, place: object = None, canvas: Canvas | None = None, ranks: int = 1
) -> DiffusionModel:
    """With `ranks`, its counts are the sums of what so many ranks do when they split a sequence."""
    read = Config(config, f"{place or name}: ")
    if (kind := read.text("_class_name")) not in DESIGNS:
        if kind.endswith("Pipeline"):
            raise read.refuse("_class_name", "is a pipeline's. Give its folder, or the config.json of its transformer")
        why = unsupported(kind) or f"{kind[:80]!r} is unsupported. {_MODELLED}"
        raise InputError(f"{read.place}_class_name {why}")
    patch_of, design_of, others = DESIGNS[kind]
    if other := next(filter(read.get, others), None):
        raise read.refuse(other, "makes it a model that starts from an image, which is unsupported")
    if read.size("out_channels", _LATENT_CHANNELS) not in (_LATENT_CHANNELS, _PACKED_CHANNELS):
        raise read.refuse("out_channels", "belongs to another VAE, which is unsupported")
    if read.ratio("mlp_ratio", 4) != 4:
        raise read.wrong("mlp_ratio", "4")
    bundled = diffusion_configs()[name] if config is diffusion_configs().get(name) else {}
    usual = bundled_toml("diffusion")["pipelines"][kind] | bundled.get("pipeline", {})
    shape = bundled_toml("diffusion")["decoders"][usual["decoder"]]
    decoder = VaeDecoder(**shape | {key: tuple(value) for key, value in shape.items() if isinstance(value, list)})
    (width, height), patch = usual["size"], patch_of(read)
    canvas = canvas or Canvas(
        width=width, height=height, frames=usual.get("frames", 1), text_tokens=usual["text_tokens"]
    )
    _check_canvas(canvas, name, decoder, patch)
    positions = ((canvas.frames - 1) // decoder.frames_per_latent + 1) * canvas.height * canvas.width
    tokens = positions // decoder.pixels_per_latent**2 // math.prod(patch)
    design = design_of(read, patch, Tokens(tokens, canvas.text_tokens, ranks))
    units = {"tokens": tokens, "rows": canvas.height // decoder.pixels_per_latent // patch[1]}
    encoders = tuple(_encoder(encoder, canvas.text_tokens) for encoder in usual["encoders"])
    model = DiffusionModel(
        name=name,
        architecture=kind,
        kind="diffusion",
        body=Tower(
            hidden=design.hidden,
            layers=design.layers,
            blocks=design.blocks,
            fixed_tokens=tokens + design.joint * canvas.text_tokens,
        ),
        config=config,
        checkpoint=bundled.get("hub"),
        canvas=canvas,
        latent_tokens=tokens,
        latent_channels=_LATENT_CHANNELS,
        text_width=encoders[0].body.hidden,
        encoders=encoders,
        decoder=decoder,
        usual_steps=usual["steps"],
        usual_guidance=usual["guidance"],
        classifier_free=usual.get("classifier_free", False),
        transformers=read.size("_transformers", 1, 2),
        even_units=units.get(usual.get("ranks_divide")),
        xdit_splits_guidance=usual.get("xdit_splits_guidance", True),
    )
    read.check_parameters(model.parameters)
    return model


def shared_by(model: DiffusionModel, ranks: int) -> DiffusionModel:
    return model if ranks == 1 else read_diffusion(model.config, model.name, canvas=model.canvas, ranks=ranks)


def at_size(model: Model, size: tuple[int, int] | None, frames: int | None, text_tokens: int | None) -> Model:
    """Any other kind of model takes none of these."""
    given = {"size": size, "frames": frames, "text_tokens": text_tokens}
    if not any(given.values()):
        return model
    if not isinstance(model, DiffusionModel):
        option = next(name for name, value in given.items() if value)
        raise InputError(f"is for diffusion models, and {model.name} is not one. Leave it out.", option)
    old = model.canvas
    width, height = size or (old.width, old.height)
    canvas = Canvas(width=width, height=height, frames=frames or old.frames, text_tokens=text_tokens or old.text_tokens)
    return replace(read_diffusion(model.config, model.name, canvas=canvas), checkpoint=model.checkpoint)
