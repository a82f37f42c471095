"""Decoders, encoders and encoder-decoders: their embeddings, stacks and heads."""

from collections.abc import Mapping
from dataclasses import replace

from ridgeline._spec.model import Matrix, Model, Tower
from ridgeline._spec.models.config import Config
from ridgeline._spec.models.stack import read_stack


def classifier(config: Config, inputs: int) -> Matrix:
    labels = config.get("id2label")
    classes = len(labels) if isinstance(labels, Mapping) and labels else config.size("num_labels", 2)
    return Matrix("head", inputs, classes, "none")


def _position_parameters(config: Config) -> int:
    if config.family.positions == "relative":
        return config.size("relative_attention_num_buckets", 32) * config.size("num_attention_heads")
    if config.family.positions != "learned" or not config.flag("position_biased_input", True):
        return 0
    return (config.size("max_position_embeddings") + config.family.position_offset) * config.hidden


def _side_stream_parameters(config: Config, layers: int) -> int:
    """An embedding for each layer, low-rank residuals and parallel streams: many weights, and little arithmetic."""
    hidden, width = config.hidden, config.count("hidden_size_per_layer_input")
    embeddings = layers * width * (config.count("vocab_size_per_layer_input") + 3 * hidden)
    streams = max(config.count("altup_num_inputs") - 1, 0)
    if copies := config.count("hc_mult"):  # each sublayer, and the head, mixes these copies of the residual stream
        mixing = copies * (copies * hidden + 1)
        embeddings += 2 * layers * ((2 + copies) * mixing + 3) + mixing + 1
    return embeddings + 2 * layers * hidden * config.count("laurel_rank") + 2 * streams * hidden**2


def _tower(config: Config, *, causal: bool, cross: bool = False) -> Tower:
    layers, blocks = read_stack(config, causal=causal, cross=cross)
    segments = config.count("type_vocab_size") * config.hidden
    other = _position_parameters(config) + segments + config.norm_parameters(config.family.outer_norms)
    other += _side_stream_parameters(config, layers)
    return Tower(hidden=config.hidden, layers=layers, blocks=blocks, other_parameters=other)


def adding(model: Model, parameters: int) -> Model:
    """With more weights outside its blocks."""
    return replace(model, body=replace(model.body, other_parameters=model.body.other_parameters + parameters))


def _predicting_tokens(config: Config, name: str, body: Tower) -> Model:
    vocabulary = config.size("vocab_size")
    return Model(
        name=name,
        architecture=config.text("model_type"),
        kind="decoder",
        body=body,
        vocabulary=vocabulary,
        head=Matrix("head", config.hidden, vocabulary, "outputs"),
        tied=config.flag("tie_word_embeddings"),
        max_context=config.max_context,
    )


def _classifying(config: Config, model: Model) -> Model:
    per_token = not config.architecture.endswith(("ForSequenceClassification", "RewardModel"))
    return replace(model, head=classifier(config, config.hidden), head_per_token=per_token, tied=False)


def read_decoder(config: Config, name: str) -> Model:
    model = _predicting_tokens(config, name, _tower(config, causal=True))
    model = replace(model, prediction_layers=config.count("num_nextn_predict_layers"))
    if config.architecture.endswith(("Classification", "RewardModel")):
        return _classifying(config, model)
    if config.architecture.endswith("Model") and "LM" not in config.architecture[-11:]:  # saved without a head
        model = replace(model, tied=True)
    # A narrower embedding is projected up to the hidden size, and down again before the head.
    if (narrow := config.size("word_embed_proj_dim", config.hidden)) != config.hidden:
        tables = (1 if model.tied else 2) * model.vocabulary
        model = adding(model, 2 * narrow * config.hidden - tables * (config.hidden - narrow))
    return adding(model, config.biased("head") * model.vocabulary)


def read_encoder(config: Config, name: str) -> Model:
    model = replace(_predicting_tokens(config, name, _tower(config, causal=False)), kind="encoder")
    task, hidden = config.architecture, config.hidden
    dense = hidden * (hidden + config.biased("mlp"))  # a pooler, or the transform before a head
    if config.flag("relative_attention"):
        model = adding(model, 2 * (config.count("position_buckets") or model.max_context or 0) * hidden)
    if task.endswith(("Classification", "QuestionAnswering")):
        model = _classifying(config, model)
        return adding(model, classifier(config, hidden).outputs + (0 if model.head_per_token else dense))
    if task.endswith("Model") and "LMHead" not in task:
        return adding(replace(model, head=None, tied=False), config.family.pooler * dense)
    next_sentence = dense + 2 * hidden + 2 if task.endswith("ForPreTraining") and config.family.pooler else 0
    return adding(model, dense + config.norm_parameters(1) + model.vocabulary + next_sentence)


def _side(config: Config, side: str) -> Config:
    return config.respelled(
        num_hidden_layers=f"{side}_layers num_{side}_layers num_layers num_hidden_layers",
        num_attention_heads=f"{side}_attention_heads num_heads",
        intermediate_size=f"{side}_ffn_dim d_ff",
        max_position_embeddings=f"max_{'source' if side == 'encoder' else 'target'}_positions max_position_embeddings",
    )


def _encoder_tower(source: Config) -> Tower:
    encoder, hidden = _tower(source, causal=False), source.hidden
    if bins := source.count("num_mel_bins"):
        # Two convolutions of width 3, the second with stride 2: each position takes two runs of the first.
        stem = Matrix("stem", 3 * (bins + hidden), hidden, "none")
        other = encoder.other_parameters + 2 * hidden
        encoder = replace(encoder, stem=stem, fixed_tokens=source.max_context, other_parameters=other)
    return encoder


def with_audio_tower(model: Model, wrapper: Config, audio: Config) -> Model:
    """Whisper's encoder and a projector. Its positions are averaged in pairs, or stacked to the width of its MLP."""
    source = audio.respelled(
        num_hidden_layers="encoder_layers num_hidden_layers",
        num_attention_heads="encoder_attention_heads num_attention_heads",
        intermediate_size="encoder_ffn_dim intermediate_size",
        max_position_embeddings="max_source_positions",
    )
    tower, text = _encoder_tower(source), model.body.hidden
    if wrapper.family.audio == "pooled":
        merged, projector = 2, (tower.hidden + 1) * text
    else:
        merged = max(source.size("intermediate_size") // tower.hidden, 1)
        projector = (merged * tower.hidden + text) * text
    tower = replace(tower, other_parameters=tower.other_parameters + projector)
    return replace(model, audio=tower, audio_window_tokens=(tower.fixed_tokens or 0) // merged)


def read_encoder_decoder(config: Config, name: str) -> Model:
    source, target = _side(config, "encoder"), _side(config, "decoder")
    encoder, hidden = _encoder_tower(source), config.hidden
    if config.architecture.endswith("EncoderModel"):
        return replace(_predicting_tokens(source, name, encoder), kind="encoder", head=None, tied=False)
    model = _predicting_tokens(target, name, _tower(target, causal=True, cross=True))
    model = replace(model, kind="encoder-decoder", encoder=encoder)
    if config.architecture.endswith("Classification"):
        return adding(_classifying(config, model), hidden * (hidden + 1) + classifier(config, hidden).outputs)
    return model
