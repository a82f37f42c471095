"""Parameters and arithmetic against diffusers' own modules."""

import json

import pytest

from ridgeline._cost.graph import forward
from ridgeline._cost.operators import Kernel
from ridgeline._cost.work import Pass, Work
from ridgeline._diffusion.vae import decoder_operators, decoder_weights_bytes
from ridgeline._spec.layout import Layout
from ridgeline._spec.models import load_model
from ridgeline._spec.models.diffusion import at_size, diffusion_configs, read_diffusion
from ridgeline._spec.precision import PRECISIONS

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
transformers = pytest.importorskip("transformers")

TEXT, HEADS = 12, {"num_attention_heads": 3, "attention_head_dim": 16}
SD3 = {"num_layers": 3, "joint_attention_dim": 40, "caption_projection_dim": 48, "pooled_projection_dim": 24}
FLUX = {"num_layers": 2, "num_single_layers": 3, "joint_attention_dim": 40, "pooled_projection_dim": 24}
HUNYUAN = {"num_layers": 2, "num_single_layers": 3, "text_embed_dim": 40, "pooled_projection_dim": 24}
SMALL = [
    ("FluxTransformer2DModel", FLUX | {"axes_dims_rope": [4, 6, 6], "guidance_embeds": True}),
    ("FluxTransformer2DModel", FLUX | {"axes_dims_rope": [4, 6, 6]}),
    ("SD3Transformer2DModel", SD3),
    ("SD3Transformer2DModel", SD3 | {"qk_norm": "rms_norm", "dual_attention_layers": [0, 1]}),
    ("WanTransformer3DModel", {"num_layers": 2, "text_dim": 40, "ffn_dim": 100}),
    ("HunyuanVideoTransformer3DModel", HUNYUAN | {"rope_axes_dim": [4, 6, 6]}),
]


def counted_flops(call):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def inputs(kind, config):
    """Two samples of 96 x 64 pixels; a clip has 9 frames."""
    given = {"encoder_hidden_states": torch.zeros(2, TEXT, 40), "timestep": torch.zeros(2)}
    given |= {} if kind.startswith("Wan") else {"pooled_projections": torch.zeros(2, 24)}
    if kind.startswith("Flux"):
        given |= {
            "img_ids": torch.zeros(24, 3),
            "txt_ids": torch.zeros(TEXT, 3),
            "hidden_states": torch.zeros(2, 24, 64),
        }
        return given | ({"guidance": torch.zeros(2)} if config.get("guidance_embeds") else {})
    if kind.startswith("Hunyuan"):
        given |= {"encoder_attention_mask": torch.ones(2, TEXT), "guidance": torch.zeros(2)}
    return given | {"hidden_states": torch.zeros(2, 16, *([3] if "3DModel" in kind else []), 8, 12)}


@pytest.mark.parametrize(("kind", "config"), SMALL)
def test_a_small_transformer_has_the_same_parameters_and_arithmetic(kind, config):
    module = getattr(diffusers, kind)(**HEADS, **config)
    model = at_size(
        read_diffusion(json.loads(module.to_json_string()), "small"),
        (96, 64),
        9 if "3DModel" in kind else 1,
        TEXT,
    )
    assert model.parameters == sum(weights.numel() for weights in module.parameters())
    operators = forward(
        Pass(model=model, layout=Layout(), precision=PRECISIONS["bf16"]), Work(phase="prefill", sequences=2, tokens=1)
    )
    ours = sum(each.flops * each.repeat for each in operators if isinstance(each, Kernel) and each.kind != "vector")
    assert ours == pytest.approx(counted_flops(lambda: module(**inputs(kind, config))), rel=1e-9)


@pytest.mark.parametrize("name", diffusion_configs())
def test_the_catalog_has_the_parameters_of_the_whole_modules(name):
    config = diffusion_configs()[name]
    shape = {
        key: value
        for key, value in config.items()
        if key not in ("hub", "also", "source", "pipeline") and key[0] != "_"
    }
    if "SD3" in config["_class_name"]:
        shape |= {"caption_projection_dim": 64 * shape["num_attention_heads"], "pos_embed_max_size": 2}
    with torch.device("meta"):
        module = getattr(diffusers, config["_class_name"])(**shape)
    assert load_model(name).parameters == sum(weights.numel() for weights in module.parameters())


def image_vae():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    return diffusers.AutoencoderKL(
        **blocks, block_out_channels=[128, 256, 512, 512], layers_per_block=2, latent_channels=16
    )


@pytest.mark.parametrize(
    ("name", "build", "frames"),
    [
        ("flux", image_vae, 1),
        ("wan", lambda: diffusers.AutoencoderKLWan(), 9),
        ("hunyuanvideo", lambda: diffusers.AutoencoderKLHunyuanVideo(), 9),
    ],
)
def test_a_vae_decodes_with_the_same_arithmetic(name, build, frames):
    """But for its one layer of attention, which is left out."""
    model = at_size(load_model(name), (64, 64), frames, None)
    with torch.device("meta"):
        module, latent = build(), torch.zeros(1, 16, *([3] if frames > 1 else []), 8, 8)
        theirs = counted_flops(lambda: module.decode(latent))
    ours = sum(each.flops * each.repeat for each in decoder_operators(model, 1) if each.kind == "convolution")
    assert ours / model.decoder.overlap == pytest.approx(theirs, rel=0.01)
    weights = decoder_weights_bytes(model) / PRECISIONS[model.decoder.precision].activation_bytes
    assert weights == pytest.approx(sum(each.numel() for each in module.decoder.parameters()), rel=0.03)


def test_the_text_encoder_has_the_parameters_of_t5s():
    config = transformers.T5Config(
        d_model=4096, d_ff=10240, num_layers=24, num_heads=64, d_kv=64, feed_forward_proj="gated-gelu"
    )
    with torch.device("meta"):
        theirs = sum(each.numel() for each in transformers.T5EncoderModel(config).parameters())
    assert load_model("flux").encoders[0].parameters == pytest.approx(theirs, rel=1e-4)
