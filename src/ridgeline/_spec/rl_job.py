"""The [rl] table of a workload file: reinforcement learning on a language model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from ridgeline._base import limits
from ridgeline._base.errors import Problem
from ridgeline._base.option_table import (
    FILE,
    NAME,
    SHARE,
    SWITCH,
    TIME_OR_ZERO,
    WHOLE,
    WHOLE_OR_ZERO,
    ColumnChoices,
    one_of,
    option,
)
from ridgeline._spec import shared_options as shared
from ridgeline._spec.choices import LOSSES
from ridgeline._spec.training_job import RL_FRAMEWORKS, TrainingJob

MOST_ANSWERS = 2**20  # in one step
MOST_OFF_POLICY_STEPS = 64
_TOKENS = WHOLE.within(1, limits.CONTEXT_TOKENS)
_ANSWERS = WHOLE.within(1, MOST_ANSWERS)
_STALENESS = WHOLE_OR_ZERO.within(0, MOST_OFF_POLICY_STEPS)
_ALGORITHM = one_of(("grpo", "dapo", "ppo"), "algorithm", rloo="grpo", gspo="grpo", reinforce="grpo")
_PLACEMENT = one_of(("colocated", "separate"), "placement", disaggregated="separate")
_FRAMEWORK = one_of(("verl", "nemo-rl"), "framework")
_OF_TRAINING = TrainingJob.options
TRAINER_PINS = ("tp", "pp", "cp", "ep", "sharding", "recompute")
_POOL_PINS = (
    "generation_accelerators",
    "off_policy_steps",
    "placement",
    "generation_ep",
    "generation_tp",
    "max_num_seqs",
)
LAYOUT_PINS = (*_POOL_PINS, *TRAINER_PINS, "micro_batch_tokens", "micro_batch")


class RlJob(shared.JobTable):
    foreign_keys: ClassVar[Mapping[str, str]] = TrainingJob.foreign_keys
    has_configs: ClassVar[bool] = True
    own_table: ClassVar[str] = "lengths"

    algorithm: str = option(_ALGORITHM, "ppo trains a critic too, and dapo has no reference model.", "grpo")
    prompts: int | None = option(_ANSWERS, "In one step.", unset="256")
    samples_per_prompt: int | None = option(_ANSWERS, "Answers to each.", unset="8, and 1 for ppo")
    train_batch: int | None = option(_ANSWERS, "Answers in one update of the weights.", unset="all of a step's")
    epochs: int = option(WHOLE.within(1, 100), "Passes over each step's answers.", "1")
    steps: int | None = option(WHOLE, "The run's length.", unset="500")
    prompt_tokens: int | None = option(_TOKENS, "Mean length of a prompt.", unset="256")
    response_tokens: int | None = option(_TOKENS, "Mean length of an answer.", unset="a quarter of the cap")
    max_response_tokens: int | None = option(_TOKENS, "Where an answer is cut off.", unset="4 times the mean, or 8192")
    max_prompt_tokens: int | None = option(_TOKENS, "The longest prompt.", unset="twice the mean")
    max_total_tokens: int | None = option(_TOKENS, "Where a prompt and its answer together are cut off.")
    lengths: Path | None = option(FILE, "A table of your own answers' lengths, in place of the mean.")
    column: ColumnChoices = shared.COLUMN
    reference_model: bool | None = option(SWITCH, "A frozen copy scores each answer too.", unset="on, but for dapo")
    critic: bool | None = option(SWITCH, "Train a critic of the policy's size.", unset="on for ppo")
    rescore: bool = option(SWITCH, "The trainer takes the answers' log-probabilities before it trains.", True)
    tool_time: float = option(TIME_OR_ZERO, "That each answer waits for tools, in all.", "0 s")
    reward_time: float = option(TIME_OR_ZERO, "That a step spends scoring, after its last answer.", "0 s")

    placement: str | None = option(_PLACEMENT, "colocated accelerators generate and train in turn.", unset="searched")
    generation_accelerators: int | None = option(shared.ACCELERATORS, "In a separate pool.", unset="searched")
    off_policy_steps: int | None = option(_STALENESS, "Steps by which answers lag the weights.", unset="searched")
    max_off_policy_steps: int = option(_STALENESS, "The most that the search may choose.", "1")
    offload: bool = option(SWITCH, "Colocated, the trainer's state waits in host memory during generation.", True)
    framework: str = option(_FRAMEWORK, "Whose settings the plan writes.", "verl")

    engine: str | None = option(NAME, "That generates: vllm, sglang or another.", unset="vllm")
    generation_precision: str | None = option(shared.PRECISION, "Of its weights.", unset="the trainer's")
    generation_tp: int | None = option(WHOLE, "Its tensor-parallel ranks.", unset="searched")
    generation_ep: int | None = option(WHOLE, "Its expert-parallel ranks: 1, or as many.", unset="searched")
    max_num_seqs: int | None = option(WHOLE.within(1, limits.BATCH_SEQUENCES), "Its batch.", unset="the engine's")
    gpu_memory_utilization: float | None = option(SHARE, "Its share of memory.", unset="0.6 colocated, else 0.8")

    stack: str | None = option(NAME, "That trains: megatron, or fsdp.", unset="megatron")
    precision: str = option(shared.PRECISION, "Of the trainer's arithmetic.", "bf16")
    cpu_optimizer: bool = option(SWITCH, "The optimizer stays on the host, and runs there.", False)
    lora_rank: int | None = _OF_TRAINING["lora_rank"]  # type: ignore[assignment]
    tp: int | None = option(WHOLE, "The trainer's tensor-parallel ranks.", unset="searched")
    pp: int | None = option(WHOLE, "Its pipeline stages.", unset="searched")
    cp: int | None = option(WHOLE, "Its context-parallel ranks.", unset="searched")
    ep: int | None = option(WHOLE, "Its expert-parallel ranks.", unset="searched")
    sharding: str | None = _OF_TRAINING["sharding"]  # type: ignore[assignment]
    recompute: str | None = _OF_TRAINING["recompute"]  # type: ignore[assignment]
    micro_batch_tokens: int | None = option(_TOKENS, "Packed into one of its passes.", unset="searched")
    micro_batch: int | None = option(_ANSWERS, "Answers in one pass, in place of a number of tokens.")
    loss: str | None = option(one_of(LOSSES, "loss"), "How logits are held.", unset="the framework's")

    def problems(self) -> Iterator[Problem]:
        mean, cap = self.response_tokens, self.max_response_tokens
        if mean and cap and mean > cap:
            cause = f"a mean of {mean:,} is above the cap of {cap:,}. The nearest valid value is {cap}."
            yield Problem(cause, "response_tokens")
        if self.prompt_tokens and self.max_prompt_tokens and self.prompt_tokens > self.max_prompt_tokens:
            cause = f"a mean of {self.prompt_tokens:,} is above the longest prompt."
            yield Problem(f"{cause} The nearest valid value is {self.max_prompt_tokens}.", "prompt_tokens")
        if (self.stack or "").strip().lower().replace("_", "-") in RL_FRAMEWORKS:
            yield Problem("names the trainer: megatron, or fsdp. Give verl or nemo-rl as `framework`.", "stack")
        if mean and self.lengths:
            yield Problem("the table of lengths already gives the mean. Keep one.", "response_tokens")
        if self.micro_batch and self.micro_batch_tokens:
            yield Problem("cannot go with micro_batch_tokens: each sizes a pass. Keep one.", "micro_batch")
        if self.placement == "colocated" and self.generation_accelerators:
            yield Problem("is for a separate pool, and the placement is colocated.", "generation_accelerators")
        if self.placement == "colocated" and self.off_policy_steps:
            cause = "colocated accelerators take turns, so no answer is stale. The nearest valid value is 0."
            yield Problem(cause, "off_policy_steps")
        if self.gpu_memory_utilization == 0:
            yield Problem("leaves the engine no memory. Give a share such as 0.6.", "gpu_memory_utilization")
