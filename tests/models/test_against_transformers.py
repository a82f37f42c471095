"""Parameter counts and cache sizes against what transformers builds, on small shapes with no size in common."""

import json

import pytest
import torch
import transformers

from ridgeline._cost.footprint import cache_bytes
from ridgeline._spec.models import model_from_config

SIZES = {"hidden_size": 96, "num_hidden_layers": 4, "num_attention_heads": 6, "intermediate_size": 176}
TEXT = SIZES | {"vocab_size": 211, "pad_token_id": 0, "max_position_embeddings": 130}
GROUPED = TEXT | {"num_key_value_heads": 2}
WIDE = GROUPED | {"head_dim": 32}
GPT = {"n_embd": 96, "n_layer": 3, "n_head": 6, "vocab_size": 211}
ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 40}
LATENT = {"kv_lora_rank": 24, "q_lora_rank": 56, "qk_nope_head_dim": 20, "qk_rope_head_dim": 8, "v_head_dim": 12}
DEEPSEEK = TEXT | ROUTED | LATENT | {"num_key_value_heads": 6, "n_routed_experts": 8, "first_k_dense_replace": 1}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 12}
MAMBA = {"mamba_n_heads": 12, "mamba_d_head": 16, "mamba_d_state": 10, "mamba_n_groups": 2}
ALTERNATING = ["sliding_attention", "full_attention"] * 2
GEMMA4 = WIDE | {"layer_types": ALTERNATING, "global_head_dim": 64, "vocab_size_per_layer_input": 211}
EYES = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 72, "patch_size": 8}
EYES |= {"image_size": 32}
BART = {"d_model": 96, "vocab_size": 211, "encoder_layers": 2, "decoder_layers": 3, "encoder_ffn_dim": 112}
BART |= {"decoder_ffn_dim": 176, "encoder_attention_heads": 4, "decoder_attention_heads": 6}

EARS = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 192}
WHISPER = {"d_model": 48, "encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 112}

POOLED = {"head_dim": 32, "q_lora_rank": 56, "o_groups": 3, "o_lora_rank": 20, "compress_ratios": [0, 4, 128, 4]}
INDEX = {"index_n_heads": 5, "index_head_dim": 16}
BLOCKS = {"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 1]}, "moe_layer_freq": [0, 0, 1, 1]}
BLOCKS |= {"dense_intermediate_size": 208, "shared_intermediate_size": 72, "num_local_experts": 8}

EXACT = [
    ("DeepseekV4ForCausalLM", TEXT | ROUTED | POOLED | INDEX | {"n_routed_experts": 8}),
    ("MiniMaxM3VLForCausalLM", WIDE | INDEX | BLOCKS),
    ("LlamaForCausalLM", WIDE | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    ("LlamaForSequenceClassification", GROUPED | {"num_labels": 5}),
    ("Qwen2ForCausalLM", GROUPED),
    ("Qwen3Model", WIDE),
    ("Gemma3ForCausalLM", WIDE),
    ("Olmo2ForCausalLM", GROUPED),
    ("CohereForCausalLM", GROUPED | {"use_qk_norm": True}),
    ("NemotronForCausalLM", GROUPED),
    ("PhiForCausalLM", GROUPED),
    ("Starcoder2ForCausalLM", GROUPED),
    ("GPT2LMHeadModel", GPT),
    ("GPTBigCodeForCausalLM", GPT),
    ("GPTJForCausalLM", GPT | {"rotary_dim": 8}),
    ("FalconForCausalLM", SIZES | {"vocab_size": 211, "intermediate_size": 384}),
    ("FalconForCausalLM", SIZES | {"intermediate_size": 384, "new_decoder_architecture": True, "num_kv_heads": 2}),
    (
        "FalconForCausalLM",
        SIZES | {"intermediate_size": 384, "multi_query": False, "parallel_attn": False, "bias": True},
    ),
    ("MixtralForCausalLM", GROUPED | {"num_local_experts": 5}),
    ("Qwen2MoeForCausalLM", GROUPED | ROUTED | {"num_experts": 5, "decoder_sparse_step": 2, "mlp_only_layers": [3]}),
    ("GptOssForCausalLM", WIDE | {"num_local_experts": 5}),
    ("Llama4ForCausalLM", WIDE | {"interleave_moe_layer_step": 2, "intermediate_size_mlp": 208}),
    ("DeepseekV3ForCausalLM", DEEPSEEK | {"n_shared_experts": 2}),
    ("GlmMoeDsaForCausalLM", DEEPSEEK | {"indexer_types": ["full", "shared"] * 2}),
    ("Qwen3NextForCausalLM", WIDE | ROUTED | DELTA | {"num_experts": 5}),
    ("BambaForCausalLM", GROUPED | MAMBA | {"attn_layer_indices": [2]}),
    ("GraniteMoeHybridForCausalLM", GROUPED | MAMBA | {"num_local_experts": 0, "num_experts_per_tok": 0}),
    ("MambaForCausalLM", {"hidden_size": 96, "num_hidden_layers": 3}),
    ("Lfm2ForCausalLM", GROUPED | {"full_attn_idxs": [1]}),
    ("BertForMaskedLM", TEXT),
    ("BertForPreTraining", TEXT),
    ("RobertaForSequenceClassification", TEXT | {"num_labels": 5}),
    ("BertModel", TEXT),
    ("ModernBertForMaskedLM", TEXT),
    ("T5ForConditionalGeneration", {"d_model": 96, "d_kv": 20, "num_layers": 2, "num_decoder_layers": 3}),
    ("BartForConditionalGeneration", BART),
    ("ViTForImageClassification", EYES | {"num_labels": 7}),
    ("ResNetForImageClassification", {"depths": [1, 3], "hidden_sizes": [24, 56], "embedding_size": 8}),
    ("ResNetForImageClassification", {"depths": [2, 1], "hidden_sizes": [8, 24], "layer_type": "basic"}),
    ("LlavaForConditionalGeneration", {"text_config": GROUPED | {"model_type": "llama"}, "vision_config": EYES}),
]
# These leave out a few norms.
CLOSE = [
    ("JambaForCausalLM", GROUPED | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 3}),
    ("Gemma4ForCausalLM", GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}),
    (
        "Gemma4ForCausalLM",
        GEMMA4
        | {"enable_moe_block": True, "num_experts": 32, "top_k_experts": 2, "moe_intermediate_size": 40}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
    ),
    ("Dinov2ForImageClassification", EYES | {"use_swiglu_ffn": True, "num_labels": 70}),
    ("CLIPModel", {"text_config": TEXT, "vision_config": EYES, "projection_dim": 40}),
    ("VoxtralForConditionalGeneration", {"text_config": WIDE, "audio_config": EARS}),
    ("Qwen2AudioForConditionalGeneration", {"text_config": GROUPED, "audio_config": WHISPER}),
]


def build(architecture, sizes, device="meta"):
    """The PyTorch module, and the model that Ridgeline reads from the config as it would be saved."""
    module_class = getattr(transformers, architecture)
    config = module_class.config_class(**json.loads(json.dumps(sizes)))
    with torch.device(device):
        module = module_class(config)
    saved = json.loads(config.to_json_string()) | {"architectures": [architecture]}
    return module, model_from_config(saved, architecture)


@pytest.mark.parametrize(("architecture", "sizes"), EXACT + CLOSE, ids=[name for name, _ in EXACT + CLOSE])
def test_parameters(architecture, sizes):
    module, model = build(architecture, sizes)
    expected = sum(weight.numel() for weight in module.parameters())
    assert model.parameters == pytest.approx(expected, rel=0 if (architecture, sizes) in EXACT else 2e-3)
    assert not model.notes or architecture == "CLIPModel"


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [("LlamaForCausalLM", WIDE), ("GPTBigCodeForCausalLM", GPT), ("Gemma4ForCausalLM", CLOSE[1][1])],
)
def test_cache_after_a_real_forward_pass(architecture, sizes):
    module, model = build(architecture, sizes, "cpu")
    with torch.no_grad():
        cache = module.eval()(torch.ones(1, 11, dtype=torch.long), use_cache=True).past_key_values
    kept = [layer for layer in cache.layers if layer.keys is not None]
    assert cache_bytes(model, 11, kv_bytes_per_value=4) == sum(
        layer.keys.nbytes + layer.values.nbytes for layer in kept
    )
