"""Finds a config's family, and hands it to the reader for that kind of model."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ridgeline._base import show
from ridgeline._base.errors import InputError, suggest
from ridgeline._spec.model import Model
from ridgeline._spec.models import language, vision
from ridgeline._spec.models.config import Config
from ridgeline._spec.models.families import Family, families
from ridgeline._spec.models.quantization import with_precision
from ridgeline._spec.models.unread import note_unread, unread_keys

_READERS = {
    "decoder": language.read_decoder,
    "encoder": language.read_encoder,
    "encoder-decoder": language.read_encoder_decoder,
    "vit": vision.read_vit,
    "resnet": vision.read_resnet,
    "dual": vision.read_dual,
}
_TEXT_PARTS = ("text_config", "llm_config", "language_config")
_STANDARD_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size")


def _unknown(config: Config, reason: str = "") -> InputError:
    name = config.text("model_type")[:60]
    if not name:
        return config.refuse("model_type", "is missing, so this is not a Hugging Face model's config")
    return config.refuse("model_type", f"{name!r} is an unknown architecture{reason}", suggest(name, families()))


def _family(config: Config) -> Family | None:
    """By its model type, else by its class: a checkpoint that loads as LlamaForCausalLM is a Llama."""
    if known := families().get(config.text("model_type")):
        return known
    stem = re.sub(r"(For[A-Z]|LMHead|Model$).*", "", config.architecture).lower()
    return next((family for name, family in families().items() if re.sub("[_-]", "", name) == stem), None)


def _read_sibling(config: Config, name: str) -> Model:
    """An unlisted decoder is read only if it declares a Llama's whole shape, and no size that we would ignore."""
    activation = config.text("hidden_act") or config.text("hidden_activation")
    declared = all(key in config.values for key in (*_STANDARD_KEYS, "rms_norm_eps", "tie_word_embeddings"))
    generates = config.architecture.endswith("ForCausalLM") or not config.architecture
    if not (declared and generates and activation in ("silu", "swiglu") and config.text("model_type")):
        raise _unknown(config)
    model = with_precision(language.read_decoder(config, name), config)
    if shaping := unread_keys(config):
        raise _unknown(config, f", and its {show.listing(shaping[:3])} cannot be interpreted")
    config.notes.append(
        f"Model type {model.architecture!r} is not listed. It was read from the sizes it declares, taking a gated MLP"
        " and RMS norms as in Llama: compare the parameter count with its model card."
    )
    return model


def _read_text_part(wrapper: Config, name: str) -> tuple[Config, Model]:
    """Older wrappers keep the language model's keys at the top."""
    text = next(filter(None, map(wrapper.part, _TEXT_PARTS)), wrapper)
    family = _family(text)
    if text is wrapper or not text.text("model_type") or (family and family.kind == "wrapper"):
        family = families().get(wrapper.family.text)
    if family and family.kind != "decoder":
        raise _unknown(wrapper)
    nested, tied = text is not wrapper, wrapper.values.get("tie_word_embeddings")
    if tied is not None:  # the head belongs to the wrapper
        text = text.overridden({"tie_word_embeddings": tied})
    if family is None:
        text = text.overridden({"model_type": text.text("model_type") or wrapper.text("model_type")})
        return text, _read_sibling(text, name)
    text = text.nested_as(family) if nested else text.of(family)
    return text, language.read_decoder(text, name)


def _with_vision_part(model: Model, wrapper: Config) -> Model:
    if (eyes := wrapper.part("vision_config")) is None:
        return model
    family, text_hidden = _family(eyes), model.body.hidden
    if family is None or family.kind != "vit":
        family = families().get(wrapper.family.vision)
    if wrapper.family.vision and family:
        eyes = eyes.nested_as(family)
        tower = vision.read_vision_tower(wrapper, eyes, text_hidden)
        return replace(model, vision=tower, image_rule=vision.read_image_rule(wrapper, eyes))
    try:
        tower = vision.read_vision_tower(wrapper, eyes.of(family or families()["vit"]), text_hidden)
    except InputError:
        wrapper.notes.append("The vision tower is of an unknown kind, and is left out of every figure.")
        return model
    wrapper.notes.append("The vision tower is not listed, and was read as a ViT with a projector of two layers.")
    return replace(model, vision=tower)


def _with_audio_part(model: Model, wrapper: Config) -> Model:
    if (ears := wrapper.part("audio_config")) is None:
        return model
    if wrapper.family.audio:
        return language.with_audio_tower(model, wrapper, ears.nested_as(families()["voxtral_encoder"]))
    wrapper.notes.append("The audio tower is left out of every figure.")
    return model


def _read_wrapper(wrapper: Config, name: str) -> Model:
    text, model = _read_text_part(wrapper, name)
    model = replace(model, architecture=wrapper.text("model_type"))
    model = _with_audio_part(_with_vision_part(model, wrapper), wrapper)
    model = with_precision(model, wrapper, text)
    note_unread(text)
    return model


def model_from_config(config: Mapping[str, object], name: str, place: object = None) -> Model:
    """The model that a config.json's content describes. Errors name `place`, or else `name`."""
    read = Config(config, f"{place or name}: ")
    family = _family(read)
    if family and family.kind == "wrapper":
        model = _read_wrapper(read.of(family), name)
    elif family:
        model = with_precision(_READERS[family.kind](read.of(family), name), read.of(family))
        if family.kind == "decoder":
            note_unread(read)
    elif any(map(read.get, _TEXT_PARTS)):
        model = _read_wrapper(read, name)
        read.notes.append(f"Model type {model.architecture!r} is not listed. It was read as a wrapper of a decoder.")
    else:
        model = _read_sibling(read, name)
    read.check_parameters(model.parameters)
    return replace(model, notes=tuple(dict.fromkeys(read.notes)), config=config)


def language_config(model: Model) -> Config:
    """The config of a model's language part, with its family's defaults."""
    read = Config(model.config, f"{model.name}: ")
    family = _family(read)
    if (text := next(filter(None, map(read.part, _TEXT_PARTS)), None)) is not None:
        read, family = text, _family(text) or families().get(family.text if family else "")
        return read.nested_as(family) if family else read
    return read.of(family) if family else read
