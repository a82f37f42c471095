"""A serving question: the flags of `serve`, and the [serving] table of a workload file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from ridgeline._base import limits
from ridgeline._base import option_table as takes
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.option_table import NUMBER, SHARE, SWITCH, TIME, WHOLE, WHOLE_OR_ZERO, one_of, option
from ridgeline._spec.media import DEFAULT_IMAGE_PIXELS, Media
from ridgeline._spec.shared_options import COLUMN, PRECISION, JobTable, as_list

_TOKENS = WHOLE.within(1, limits.REQUEST_TOKENS)
_REQUESTS = WHOLE.within(1, limits.REQUESTS)
_RATE = takes.RATE.within(1e-6, 1e8)
_RANKS = WHOLE.within(1, 1024)
_REPLICAS = WHOLE.within(1, limits.REPLICAS)
_LENGTHS = one_of(("fixed", "uniform", "varied"), "length distribution")
_ROUTER = one_of(("round-robin", "random", "least-loaded", "prefix-aware"), "router")
_POOLS = one_of(("auto", "shared", "separate"), "kind of pool")
_SEQUENCES, _BUDGET = WHOLE.within(1, limits.BATCH_SEQUENCES), WHOLE.within(1, limits.BATCH_TOKENS)
_SEARCHED, _ENGINES, _AS_DECODE = "searched", "the engine's", "as given for decode, or searched"
LAYOUT_OPTIONS = ("tp", "pp", "ep", "attention_dp")
LIMIT_OPTIONS = ("max_num_seqs", "max_num_batched_tokens")
PREFILL_OPTIONS = tuple(f"prefill_{name}" for name in ("replicas", *LAYOUT_OPTIONS, *LIMIT_OPTIONS))


class Tenant(takes.OptionTable):
    """A class of customer. What it leaves out, it takes from the job."""

    name: str = option(takes.NAME, "What the tier is called.", required=True)
    rate: float | None = option(_RATE, "Its requests a second. Required, unless a request log has them.")
    priority: int | None = option(WHOLE_OR_ZERO, "Lower goes first, as in vLLM.", unset="the order of listing")
    limit: float | None = option(_RATE, "Requests a second that admission control lets in.")
    input_tokens: int | None = option(_TOKENS, "Mean length of its prompts.")
    output_tokens: int | None = option(_TOKENS, "Mean length of its answers.")
    ttft: float | None = option(TIME, "Its target for the time to the first token.")
    tpot: float | None = option(TIME, "Its target for the time of each later token.")


def _tenants(value: object) -> list[object]:
    """On the command line a tenant is `premium:rate=10,ttft=300ms`."""
    return [_tenant_table(tenant) if isinstance(tenant, str) else tenant for tenant in as_list(value)]


def _tenant_table(value: str) -> dict[str, str]:
    name, _, settings = value.partition(":")
    pairs = [setting.partition("=") for setting in settings.split(",")]
    if not name.strip() or not all(equals for _, equals, _ in pairs):
        raise InputError(f"{value!r} is not a name and its settings, such as premium:rate=10,ttft=300ms.")
    table = {key.strip().replace("-", "_"): text.strip() for key, _, text in pairs}
    if len(table) < len(pairs):
        raise InputError(f"{value!r} has a setting twice.")
    return {"name": name.strip(), **table}


def _release(value: object) -> object:
    if not isinstance(value, str) or not re.match(r"v?\d{1,4}\.\d{1,4}\b", value):
        raise InputError(f'{value!r} is not a release. Write one as text, such as "0.11.2".')
    return value


_RELEASE = takes.ValueType("RELEASE", _release)
_TENANTS = takes.ValueType("NAME:KEY=VALUE,...", _tenants, many=True)
_TENANT_KEYS = ", ".join(key for key in Tenant.options if key != "name")


class ServingJob(JobTable):
    foreign_keys: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("serving.size", "serving.frames", "serving.steps", "serving.guidance"),
            "is for a diffusion model. Name the table [diffusion].",
        ),
        "checkpoint": "a service saves no checkpoints. Take the table out.",
        "requirements.deadline": "is for a training run. For the time of one answer, set serving.deadline.",
        "cluster.spare_nodes": "is for a training run. For spare replicas, set serving.spares.",
    }

    rate: float | None = option(_RATE, "Load: requests a second. With a request log, rescales it.")
    concurrency: int | None = option(_REQUESTS, "Load: this many clients, each with one request in flight.")
    offline: int | None = option(_REQUESTS, "Load: this many requests, all at once.")
    requests: Path | None = option(takes.FILE, "Load: a request log to replay, as CSV or JSON.")
    column: takes.ColumnChoices = COLUMN
    tenant: tuple[Tenant, ...] = option(_TENANTS, f"Load: a tier, best first. Keys: {_TENANT_KEYS}.", ())
    input_tokens: int | None = option(_TOKENS, "Mean length of a prompt.", unset="1000")
    output_tokens: int | None = option(_TOKENS, "Mean length of an answer.", unset="250")
    lengths: str | None = option(_LENGTHS, "How lengths spread.", unset="varied under a rate, else fixed")
    shared_prefix: int | None = option(_TOKENS, "Tokens that every prompt starts with.")
    prefix_hit_rate: float | None = option(SHARE.within(0, 0.999), "Share of prompt tokens that are found cached.")
    turns: int | None = option(WHOLE.within(1, 1000), "Requests in a session; each prompt repeats the last exchange.")
    turn_gap: float | None = option(TIME, "Mean time between a session's requests.", unset="30s")
    images: int = option(WHOLE_OR_ZERO.within(0, 1000), "In each request. Their tokens add to the prompt.", "0")
    image_size: int | None = option(WHOLE.within(16, 16384), "Pixels along an image's side.", unset="1024")
    audio: float | None = option(TIME.within(0.01, 86_400), "In each request, such as 30s.")
    embed: bool | None = option(SWITCH, "A decoder returns each prompt's embedding, and no answer.", unset="off")
    burstiness: float = option(NUMBER.within(0.01, 1000), "1 is Poisson; less is burstier, as in vllm bench.", "1")
    daily_peak: float | None = option(NUMBER.within(1, 12), "The busiest hour over the mean rate; sizes for that hour.")

    ttft: float | None = option(TIME, "Target for the time to the first token.")
    tpot: float | None = option(TIME, "Target for the time of each later token.")
    deadline: float | None = option(TIME, "Target for the whole answer; offline, for all of them.")
    percentile: float = option(NUMBER.within(50, 99.9), "The percentile that must meet the targets.", "95")

    engine: str | None = option(takes.NAME, "vllm, sglang, trtllm, llamacpp, transformers or generic.")
    engine_version: str | None = option(_RELEASE, "An earlier release of it, such as 0.11.", unset="the newest known")
    precision: str | None = option(PRECISION, "Of the weights.", unset="the checkpoint's")
    kv_precision: str | None = option(PRECISION, "Of the KV cache.", unset=_ENGINES)
    tp: int | None = option(_RANKS, "Tensor-parallel ranks.", unset=_SEARCHED)
    pp: int | None = option(_RANKS, "Pipeline stages.", unset=_SEARCHED)
    ep: int | None = option(_RANKS, "Expert-parallel ranks.", unset=_SEARCHED)
    attention_dp: int | None = option(_RANKS, "Data-parallel attention ranks in a replica.", unset=_SEARCHED)
    replicas: int | None = option(_REPLICAS, "Copies of the model. With a layout, judged as given.", unset=_SEARCHED)
    spares: int = option(WHOLE_OR_ZERO.within(0, limits.REPLICAS), "Meet the targets with this many down.", "0")
    max_utilization: float = option(SHARE.within(0.05, 1), "The most of its capacity that a fleet may use.", "90%")
    router: str = option(_ROUTER, "Which replica gets a request.", "round-robin")
    pools: str = option(_POOLS, "For prefill and decode; auto picks the cheaper.", "auto")
    prefill_replicas: int | None = option(_REPLICAS, "How many of the replicas only read prompts.")
    prefill_tp: int | None = option(_RANKS, "tp of the prefill pool.", unset=_AS_DECODE)
    prefill_pp: int | None = option(_RANKS, "pp of the prefill pool.", unset=_AS_DECODE)
    prefill_ep: int | None = option(_RANKS, "ep of the prefill pool.", unset=_AS_DECODE)
    prefill_attention_dp: int | None = option(_RANKS, "Attention ranks of the prefill pool.", unset=_AS_DECODE)
    prefill_max_num_seqs: int | None = option(_SEQUENCES, "Most in a batch of the prefill pool.", unset=_AS_DECODE)
    prefill_max_num_batched_tokens: int | None = option(
        _BUDGET, "Most tokens in an iteration of the prefill pool.", unset=_AS_DECODE
    )

    max_num_seqs: int | None = option(_SEQUENCES, "Most in a batch.", unset=_SEARCHED)
    max_num_batched_tokens: int | None = option(_BUDGET, "Most tokens in an iteration.", unset=_SEARCHED)
    chunked_prefill: bool | None = option(SWITCH, "Read long prompts in chunks.", unset=_ENGINES)
    prefix_caching: bool | None = option(SWITCH, "Reuse the cache of shared prefixes.", unset=_ENGINES)
    kv_offload: float | None = option(takes.SIZE, "Host memory for evicted prefixes, for each accelerator.")
    gpu_memory_utilization: float | None = option(SHARE.within(0.05, 1), "Of memory, for the engine.", unset=_ENGINES)
    speculative_tokens: int = option(WHOLE_OR_ZERO.within(0, limits.SPECULATIVE_TOKENS), "Drafted in each step.", "0")
    acceptance: float | None = option(SHARE, "The chance that a drafted token is kept. Needed with drafts.")
    adapters: int = option(WHOLE_OR_ZERO.within(0, 10_000), "LoRA adapters that are served at once.", "0")
    lora_rank: int | None = option(WHOLE.within(1, 512), "The largest rank among them.", unset="16")

    flood: float = option(NUMBER.within(1, 1000), "What if: the last tenant sends this many times its rate.", "10")
    noisy_loss: float | None = option(SHARE.within(0.01, 0.99), "What if: a neighbour takes this share of bandwidth.")
    noisy_time: float = option(SHARE, "The share of the time that it does so.", "20%")

    simulate: int | None = option(_REQUESTS, "Requests in the run that confirms each fleet.", unset="20000")
    seed: int = option(WHOLE_OR_ZERO, "Changes what is random.", "0")

    @property
    def states_fleet(self) -> bool:
        """Whether this is a fleet to judge as it is, and not one to search for."""
        return bool(self.replicas and (self.tp or self.pp or self.ep or self.attention_dp))

    @property
    def asks_separate_pools(self) -> bool:
        return self.pools == "separate" or bool(self.given(PREFILL_OPTIONS))

    @property
    def of_prefill_pool(self) -> "ServingJob":
        """With that pool's layout and limits as its own. A layout is taken whole, from one pool or the other."""
        own = {name: getattr(self, f"prefill_{name}") for name in LAYOUT_OPTIONS}
        limits = {name: getattr(self, f"prefill_{name}") or getattr(self, name) for name in LIMIT_OPTIONS}
        return self.model_copy(update=(own if any(own.values()) else {}) | limits)

    @property
    def media(self) -> Media:
        pixels = self.image_size or DEFAULT_IMAGE_PIXELS
        return Media(images=self.images, image_pixels=pixels, audio_s=self.audio or 0.0)

    def problems(self) -> Iterator[Problem]:
        yield from self._load_problems()
        yield from self._tenant_problems()
        yield from self._prefix_problems()
        yield from self._request_problems()
        yield from self._fleet_problems()

    def _request_problems(self) -> Iterator[Problem]:
        if self.image_size and not self.images:
            yield Problem("is required with an image size: the images in each request, such as 1.", "images")
        if self.lora_rank and not self.adapters:
            yield Problem("is required with a LoRA rank: the adapters served at once, such as 8.", "adapters")
        if self.embed:
            answering = self.given(("output_tokens", "tpot", "speculative_tokens", "prefill_replicas"))
            answering += ["tenant"] if any(tenant.tpot or tenant.output_tokens for tenant in self.tenant) else []
            answering += ["pools"] if self.pools == "separate" else []
            for name in answering:
                yield Problem("cannot go with embed, which writes no answer. Its target is a deadline.", name)

    def _load_problems(self) -> Iterator[Problem]:
        loads = self.given(("rate", "concurrency", "offline", "requests", "tenant"))
        if not loads:
            yield Problem("no load is given. Give a rate such as 50, or concurrency, offline or requests.", "rate")
        elif len(loads) > 1 and not ("requests" in loads and set(loads) <= {"rate", "requests", "tenant"}):
            yield Problem(f"cannot go with {loads[0]}: each states the whole load. Choose one.", loads[1])
        if self.requests:
            logged = ("input_tokens", "output_tokens", "lengths", "shared_prefix", "burstiness", "daily_peak")
            for name in self.given(logged):
                yield Problem("cannot go with a request log, which has its own lengths and times.", name)
        if (self.concurrency or self.offline) and (self.daily_peak or self.burstiness != 1):
            yield Problem("needs a rate of arrivals.", "daily_peak" if self.daily_peak else "burstiness")
        if self.offline and self.simulate:
            yield Problem("cannot go with offline, which is itself the number of requests.", "simulate")

    def _prefix_problems(self) -> Iterator[Problem]:
        for name in self.given(("requests", "offline", "prefix_hit_rate")) if self.turns else ():
            yield Problem(f"cannot go with {name}: sessions make their own arrivals and hits.", "turns")
        if self.turn_gap and not self.turns:
            yield Problem("is required with a gap between turns: the requests in a session, such as 10.", "turns")
        if self.turn_gap and self.concurrency:
            yield Problem("needs a rate of arrivals: a client sends its next request at once.", "turn_gap")
        for name in self.given(("kv_offload", "prefix_hit_rate")) if self.prefix_caching is False else ():
            yield Problem("needs prefix caching, which is off.", name)

    def _tenant_problems(self) -> Iterator[Problem]:
        for tenant in self.tenant:
            if self.requests and (own := tenant.given(("rate", "input_tokens", "output_tokens"))):
                yield Problem(f"{tenant.name!r} cannot have its own {own[0]}: the request log has that.", "tenant")
            if not self.requests and not tenant.rate:
                yield Problem(f"{tenant.name!r} has no rate. Give its requests a second, such as rate=10.", "tenant")
        if len({tenant.name for tenant in self.tenant}) < len(self.tenant):
            yield Problem("two tenants have the same name.", "tenant")
        if len(self.tenant) > limits.TENANTS:
            yield Problem(f"{len(self.tenant)} tenants are more than the limit of {limits.TENANTS}.", "tenant")

    def _fleet_problems(self) -> Iterator[Problem]:
        if self.speculative_tokens and self.acceptance is None:
            yield Problem("is required with speculative tokens: the share of drafts kept, such as 70%.", "acceptance")
        if self.acceptance is not None and not self.speculative_tokens:
            yield Problem("is required with an acceptance rate: the tokens drafted, such as 3.", "speculative_tokens")
        if self.prefill_replicas and self.prefill_replicas >= (self.replicas or 0):
            yield Problem("needs a larger number of replicas, of which the rest decode.", "prefill_replicas")
        if self.pools == "shared":
            yield from (Problem("cannot go with shared pools.", name) for name in self.given(PREFILL_OPTIONS))
        if self.asks_separate_pools and not self.prefill_replicas and self.replicas == 1:
            yield Problem("separate pools need 2 replicas or more.", "replicas")
        if self.spares and self.replicas and self.spares >= self.replicas:
            yield Problem(f"must be fewer than the replicas ({self.replicas}), which include them.", "spares")
