"""Images and audio in a request: their tokens, their encoders' time, and the options that ask for them."""

import pytest

import ridgeline
from ridgeline._cost.constants import default_constants
from ridgeline._serving.engine.iteration import replica_costs
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.catalog import find_node
from ridgeline._spec.media import Media, media_tokens
from ridgeline._spec.models import load_model, model_from_config

TEXT = {"hidden_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 1024}
TEXT |= {"vocab_size": 1000}
ONE_REPLICA = {"on": "h100", "tp": 1, "replicas": 1, "concurrency": 1, "simulate": 20, "lengths": "fixed"}


def listener(model_type):
    return model_from_config(
        {"model_type": model_type, "text_config": TEXT, "audio_config": {"num_mel_bins": 128}}, "m"
    )


def encoders_s(model, **media):
    replica = Replica(model=model, node=find_node("h100"), precision=model.precision, media=Media(**media))
    return replica_costs(replica, Batching(), default_constants()).encoders_s


@pytest.mark.parametrize(
    ("name", "pixels", "tokens"),
    [
        ("gemma-3-27b", 200, 256),
        ("gemma-3-27b", 4000, 256),
        ("gemma-4-26b-a4b", 1024, 280),
        ("qwen3-vl-8b", 1024, 32 * 32),
        ("qwen3-vl-8b", 16, 1),
        ("llama-4-scout", 336, 144),
        ("llama-4-scout", 672, 5 * 144),
        ("llama-4-scout", 8000, 17 * 144),
    ],
)
def test_an_image_becomes_the_tokens_of_its_processor(name, pixels, tokens):
    assert media_tokens(load_model(name), Media(images=3, image_pixels=pixels)) == 3 * tokens


@pytest.mark.parametrize(("model_type", "tokens"), [("voxtral", 375), ("qwen2_audio", 750)])
def test_audio_is_read_in_windows_of_thirty_seconds(model_type, tokens):
    assert [media_tokens(listener(model_type), Media(audio_s=s)) for s in (30, 31)] == [tokens, 2 * tokens]


def test_an_encoder_takes_about_the_time_of_its_arithmetic():
    layer = 2 * 4096 * (4 * 1152**2 + 2 * 1152 * 4304) + 4 * 4096**2 * 1152
    ideal_s = 8 * 27 * layer / 989e12
    assert ideal_s < encoders_s(load_model("gemma-3-27b"), images=8) < 4 * ideal_s
    assert encoders_s(load_model("gemma-3-27b")) == 0


def test_whisper_pays_for_its_one_window_with_the_prompt():
    whisper = load_model("whisper-small")
    assert encoders_s(whisper, audio_s=30) == 0


def test_images_lengthen_the_prompt_and_add_their_encoders_time():
    def first_token_s(**request):
        return ridgeline.serve("gemma-3-27b", **ONE_REPLICA, **request).options[0].ttft_s.mean

    seen, read = first_token_s(input_tokens=100, images=4), first_token_s(input_tokens=100 + 4 * 256)
    assert seen - read == pytest.approx(encoders_s(load_model("gemma-3-27b"), images=4), rel=0.02)


def test_an_embedding_is_done_when_its_prompt_is_read():
    (option,) = ridgeline.serve("llama-3.1-8b", **ONE_REPLICA, embed=True).options
    assert option.latency_s.mean == pytest.approx(option.ttft_s.mean)


@pytest.mark.parametrize(
    ("model", "flags", "named"),
    [
        ("llama-3.1-8b", "--images 1", "--images: llama-3.1-8b has no vision tower"),
        ("whisper-small", "--audio 10min", "a server makes 20 requests of this. Give 30s, and 20 times the load"),
        ("gemma-3-27b", "--audio 10s", "--audio: gemma-3-27b has no audio encoder"),
        ("gemma-3-27b", "--image-size 512", "--images"),
        ("gemma-3-27b", "--images 1000", "context"),
        ("llama-3.1-8b", "--lora-rank 8", "--adapters"),
        ("llama-3.1-8b", "--embed --tpot 20ms", "--tpot"),
        ("resnet-50", "--images 2", "--images"),
        ("bert-base", "--adapters 2", "--adapters"),
    ],
)
def test_what_a_model_cannot_do_is_refused(cli, model, flags, named):
    result = cli("serve", model, "--on", "h100", "--rate", "1", *flags.split())
    assert result.code == 2
    assert named in " ".join(result.stderr.split())
