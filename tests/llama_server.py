"""A real llama.cpp server on loopback, with a small model of random weights.

`tests/systems/llama/install` installs the server. RIDGELINE_LLAMA names another installation's folder.
"""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

PREFIX = Path(os.environ.get("RIDGELINE_LLAMA", Path(__file__).parents[1] / "build/systems/llama"))
PROGRAM = PREFIX / "bin/llama-server"
_START_S = 180
_SPECIAL = ["<unk>", "<s>", "</s>"]


@dataclass(frozen=True)
class TinyLlama:
    layers: int = 2
    hidden: int = 128
    heads: int = 4
    kv_heads: int = 2
    width: int = 256
    vocabulary: int = 512  # at least 260: three special tokens, every byte, and then words
    context: int = 8192
    dtype: str = "float16"  # or "float32"

    def config(self):
        """The same shape, as a config.json."""
        return {
            "model_type": "llama",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "intermediate_size": self.width,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.context,
            "tie_word_embeddings": False,
            "torch_dtype": self.dtype,
        }


def _add_tokenizer(writer, shape):
    words = shape.vocabulary - len(_SPECIAL) - 256
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*_SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *(f"▁w{n}" for n in range(words))])
    writer.add_token_scores([0.0] * shape.vocabulary)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256, *[kinds.NORMAL] * words])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def _add_tensors(writer, shape, seed):
    dice, hidden, kv_width = np.random.default_rng(seed), shape.hidden, shape.hidden // shape.heads * shape.kv_heads

    def matrix(rows, columns):
        return (dice.standard_normal((rows, columns), np.float32) * 0.02).astype(shape.dtype)

    head = matrix(shape.vocabulary, hidden)
    head[: len(_SPECIAL) + 256] = 0  # so that greedy answers are whole words, and run to their limit
    writer.add_tensor("token_embd.weight", matrix(shape.vocabulary, hidden))
    writer.add_tensor("output.weight", head)
    writer.add_tensor("output_norm.weight", np.ones(hidden, np.float32))
    sizes = {"attn_q": (hidden, hidden), "attn_k": (kv_width, hidden), "attn_v": (kv_width, hidden)}
    sizes |= {"attn_output": (hidden, hidden), "ffn_down": (hidden, shape.width)}
    sizes |= dict.fromkeys(("ffn_gate", "ffn_up"), (shape.width, hidden))
    for layer in range(shape.layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(hidden, np.float32))
        for name, size in sizes.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix(*size))


def write_gguf(path, shape=None, seed=0):
    shape = shape or TinyLlama()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("tiny-random-llama")
    writer.add_file_type(gguf.LlamaFileType["MOSTLY_F16" if shape.dtype == "float16" else "ALL_F32"])
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_rope_dimension_count(shape.hidden // shape.heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    _add_tokenizer(writer, shape)
    _add_tensors(writer, shape, seed)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@dataclass(frozen=True)
class RunningServer:
    url: str
    process: subprocess.Popen
    log: Path

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path, timeout=60) as response:
            return response.read().decode()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _wait_until_ready(server):
    deadline = time.monotonic() + _START_S
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            server.get("/health")
            return
        except OSError:
            time.sleep(0.1)
    raise RuntimeError(f"llama-server did not start:\n{server.log.read_text(errors='replace')[-2000:]}")


@contextmanager
def llama_server(model, *flags, threads=1):
    """Ready for requests, with /metrics on. Send `"temperature": 0` for answers that run to their limit."""
    port = _free_port()
    own = ["--model", model, "--host", "127.0.0.1", "--port", port, "--metrics", "--threads", threads]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "server.log").open("wb") as log:
        process = subprocess.Popen([PROGRAM, *map(str, [*flags, *own])], stdout=log, stderr=subprocess.STDOUT)
        try:
            server = RunningServer(f"http://127.0.0.1:{port}", process, Path(log.name))
            _wait_until_ready(server)
            yield server
        finally:
            process.kill()
            process.wait()
