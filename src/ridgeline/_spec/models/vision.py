"""Vision transformers, alone or as the eyes of a language model, and ResNets."""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from ridgeline._base import limits
from ridgeline._spec.model import Block, Convolution, ImageRule, Matrix, Model, Tower
from ridgeline._spec.models.config import Config
from ridgeline._spec.models.families import families
from ridgeline._spec.models.language import adding, classifier, read_encoder
from ridgeline._spec.models.stack import read_stack


def _side_pixels(config: Config, key: str, default: int | None = None) -> int:
    """A square's side. An oblong becomes the square of about its area."""
    if isinstance(config.get(key), list) and (sides := config.counts(key, least=1)):
        return round(math.sqrt(sides[0] * sides[-1]))
    return config.size(key, default)


def _patch_tower(config: Config) -> Tower:
    family, hidden, patch = config.family, config.hidden, _side_pixels(config, "patch_size")
    image = _side_pixels(config, "image_size", 32 * patch)
    if patch > image:
        raise config.refuse("patch_size", f"is {patch}, and the image is only {image} pixels wide")
    tokens = (image // patch) ** 2 + family.class_tokens
    extra_tokens = config.count("num_register_tokens")
    positions = config.size("num_position_embeddings", tokens) if family.positions == "learned" else 0
    vectors = positions + family.class_tokens + extra_tokens + config.biased("stem")
    pixels = config.size("num_channels", 3) * config.size("temporal_patch_size", 1) * patch**2
    layers, blocks = read_stack(config, causal=False)
    pooling = sum(block.sublayer.parameters for block in blocks) if config.flag("vision_use_head") else 0
    return Tower(
        hidden=hidden,
        layers=layers,
        blocks=blocks,
        stem=Matrix("stem", pixels, hidden, "none"),
        fixed_tokens=tokens + extra_tokens,
        other_parameters=vectors * hidden + config.norm_parameters(family.outer_norms) + pooling,
    )


def _classifying_images(config: Config, name: str, body: Tower) -> Model:
    model = Model(
        name=name,
        architecture=config.text("model_type"),
        kind="vision",
        body=body,
        head_per_token=False,
        image_size=_side_pixels(config, "image_size", 224),
    )
    if config.architecture.endswith(("Model", "Backbone")):
        return adding(model, config.family.pooler * body.hidden * (body.hidden + 1))
    head = classifier(config, config.family.pooled_vectors * body.hidden)
    return adding(replace(model, head=head), head.outputs)


def read_vit(config: Config, name: str) -> Model:
    return _classifying_images(config, name, _patch_tower(config))


def read_dual(config: Config, name: str) -> Model:
    """An image encoder trained against a text encoder, as in CLIP."""
    eyes, words = (config.part(key) or Config({}, config.place) for key in ("vision_config", "text_config"))
    table = families()
    body = _patch_tower(eyes := eyes.nested_as(table[config.family.vision]))
    text = read_encoder(words.nested_as(table[config.family.text]).overridden({"architectures": ["Model"]}), name)
    projected = config.count("projection_dim")
    projections = projected * (body.hidden + text.body.hidden) if projected else text.body.hidden**2
    config.notes.append("The text encoder counts toward memory. Its arithmetic is left out of every time.")
    model = _classifying_images(eyes.overridden({"architectures": ["Model"]}), name, body)
    return adding(replace(model, architecture=config.text("model_type")), text.parameters + projections)


def _merged_side(wrapper: Config, vision: Config) -> int:
    return vision.count("spatial_merge_size") or wrapper.size("spatial_merge_size", 2)


def read_image_rule(wrapper: Config, vision: Config) -> ImageRule | None:
    if not wrapper.family.images:
        return None
    patch = _side_pixels(vision, "patch_size")
    tile_patches = (_side_pixels(vision, "image_size", 32 * patch) // patch) ** 2
    merged = _merged_side(wrapper, vision) ** 2
    rule = ImageRule(fit="native", patch_pixels=patch, tile_patches=tile_patches, merged=merged)
    return replace(rule, **wrapper.family.images)


def read_vision_tower(wrapper: Config, vision: Config, text_hidden: int) -> Tower:
    """With the projector that turns its patches into the language model's tokens."""
    tower = _patch_tower(vision)
    merge = _merged_side(wrapper, vision)
    known = {
        "vision": tower.hidden,
        "merged": tower.hidden * merge**2,
        "merged_text": text_hidden * merge**2,
        "text": vision.count("out_hidden_size") or text_hidden,
    }
    widths = [known.get(word) or vision.size(word) for word in wrapper.family.projector.split()]
    projector = sum((inputs + wrapper.biased("projector")) * outputs for inputs, outputs in pairwise(widths))
    copies = 1 + len(vision.counts("deepstack_visual_indexes") or ())
    return replace(tower, other_parameters=tower.other_parameters + copies * projector)


def _convolution(inputs: int, outputs: int, kernel: int, side: int, stride: int = 1) -> Convolution:
    return Convolution(
        matrices=(Matrix(f"convolution_{kernel}x{kernel}", inputs * kernel**2, outputs, "none"),),
        small_parameters=2 * outputs,
        channels_in=inputs,
        positions_in=side**2,
        positions_out=math.ceil(side / stride) ** 2,
    )


def _residual_layer(config: Config, inputs: int, outputs: int, side: int, stride: int) -> list[Convolution]:
    after = math.ceil(side / stride)
    if config.text("layer_type") == "basic":
        path = [_convolution(inputs, outputs, 3, side, stride), _convolution(outputs, outputs, 3, after)]
    else:
        narrow, early = max(outputs // 4, 1), config.flag("downsample_in_bottleneck")
        path = [
            _convolution(inputs, narrow, 1, side, stride if early else 1),
            _convolution(narrow, narrow, 3, after if early else side, 1 if early else stride),
            _convolution(narrow, outputs, 1, after),
        ]
    path[-1] = replace(path[-1], residual=True)
    if inputs != outputs or stride != 1:
        path.append(replace(_convolution(inputs, outputs, 1, side, stride), activated=False))
    return path


def read_resnet(config: Config, name: str) -> Model:
    widths, depths = config.counts("hidden_sizes", least=1) or [], config.counts("depths", least=1) or []
    if not depths or len(depths) != len(widths) or sum(depths) > limits.MODEL_LAYERS:
        raise config.wrong("depths", f"one count for each of hidden_sizes, up to {limits.MODEL_LAYERS:,} in all")
    if config.text("layer_type") not in ("basic", "bottleneck"):
        raise config.wrong("layer_type", '"basic" or "bottleneck"')
    side, channels = _side_pixels(config, "image_size", 224), config.size("embedding_size")
    counts = Counter([_convolution(config.size("num_channels", 3), channels, 7, side, 2)])
    side = math.ceil(side / 4)  # the stem's stride, then its pooling
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        stride = 2 if stage or config.flag("downsample_in_first_stage") else 1
        for _ in range(depth):
            counts.update(_residual_layer(config, channels, width, side, stride))
            channels, side, stride = width, math.ceil(side / stride), 1
    blocks = tuple(Block(sublayer, count) for sublayer, count in counts.items())
    return _classifying_images(config, name, Tower(hidden=channels, layers=sum(depths), blocks=blocks, fixed_tokens=1))
