"""An RL job with every default settled."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.quantity import Quantity
from ridgeline._base.tables import InputTable, TableReading
from ridgeline._cost.constants import Constants, declarations
from ridgeline._rl.lengths import AnswerLengths, log_normal_lengths, own_lengths, read_lengths
from ridgeline._spec.assumption import Assumption, Citation, guess
from ridgeline._spec.model import Model
from ridgeline._spec.rl_job import MOST_ANSWERS, RlJob

_USUAL_PROMPTS, _USUAL_SAMPLES, _USUAL_PROMPT_TOKENS = 256, 8, 256
_USUAL_CAP, _CAP_OVER_MEAN = 8192, 4
_LONGEST_OVER_MEAN = 2  # of prompts
_UNLUCKY = 5  # standard deviations: with so long a tail, once in some tens of thousands of micro-batches


@dataclass(frozen=True, kw_only=True, eq=False)
class RlSetup:
    job: RlJob
    model: Model
    prompts: int
    samples_per_prompt: int
    train_batch: int
    prompt_tokens: int
    longest_tokens: int  # a prompt and its answer, which one pass of the trainer must hold
    lengths: AnswerLengths
    reference: bool  # a pass, which with LoRA needs no weights of its own
    critic: bool
    reading: TableReading | None
    assumptions: tuple[Assumption, ...]
    warnings: tuple[str, ...]

    @property
    def answers(self) -> int:
        return self.prompts * self.samples_per_prompt

    @property
    def updates(self) -> float:
        """Of the weights, in one step."""
        return self.job.epochs * self.answers / self.train_batch

    @property
    def mean_tokens(self) -> float:
        return self.prompt_tokens + self.lengths.mean

    @property
    def heaviest_tokens(self) -> int | None:
        """Of all a run's micro-batches, where they are counted in answers: the longest, and an unlucky rest."""
        if not (count := self.job.micro_batch):
            return None
        rest = (count - 1) * self.mean_tokens + _UNLUCKY * self.lengths.deviation * math.sqrt(count - 1)
        return min(self.longest_tokens + math.ceil(rest), count * self.longest_tokens)

    def slowdown(self, part: Literal["generation", "trainer"], constants: Constants) -> float:
        """Of the framework, over the engine or the trainer alone."""
        return constants.get(f"rl.{part}_slowdown") * (
            constants.get("rl.experts_slowdown") if self.model.experts else 1
        )

    @property
    def attended_tokens(self) -> float:
        """The length of the sequence in which the mean token stands. Long ones hold more of the tokens."""
        return self.mean_tokens + self.lengths.deviation**2 / self.mean_tokens


class _Settling:
    def __init__(self, job: RlJob) -> None:
        self.job = job
        self.assumed: list[Assumption] = []
        self.warnings: list[str] = []

    def count(self, key: str, usual: float, what: str, noun: str) -> int:
        if (given := getattr(self.job, key)) is None:
            given = max(round(usual), 1)
            self.assumed.append(Assumption(what, Quantity(given, "count", noun), guess("a usual run"), f"rl.{key}"))
        return given

    def prompt_tokens(self, table: InputTable | None) -> tuple[int, int]:
        """The mean and the longest."""
        job = self.job
        own = table.numbers("input_tokens", whole=True, minimum=0) if table else np.empty(0)
        own = np.clip(own[~np.isnan(own)], 1, job.max_prompt_tokens)
        if job.prompt_tokens or own.size:
            mean = job.prompt_tokens or round(float(own.mean()))
        else:
            usual = job.max_prompt_tokens / _LONGEST_OVER_MEAN if job.max_prompt_tokens else _USUAL_PROMPT_TOKENS
            mean = self.count("prompt_tokens", min(usual, (job.max_total_tokens or np.inf) / 4), "Mean prompt", "token")
        if job.max_prompt_tokens or job.max_total_tokens or own.size:
            return mean, job.max_prompt_tokens or int(own.max(initial=mean))
        return mean, self.count("max_prompt_tokens", _LONGEST_OVER_MEAN * mean, "Longest prompt", "token")

    def cap(self, prompt_tokens: int) -> int | None:
        """On an answer, if the job gives one."""
        job, total = self.job, self.job.max_total_tokens
        if total is None:
            return job.max_response_tokens
        if (left := total - prompt_tokens) < 1:
            cause = f"leaves no room for an answer within {total:,} tokens."
            raise InputError(f"{cause} The nearest valid value is {max(total - 1, 1)}.", "prompt_tokens")
        if (job.response_tokens or 0) > left:
            cause = f"a mean of {job.response_tokens:,} is above what a prompt leaves of {total:,} tokens."
            raise InputError(f"{cause} The nearest valid value is {left}.", "response_tokens")
        if (job.max_response_tokens or 0) > total:
            self.warnings.append(f"Answers are cut off at {left:,} tokens, since rl.max_total_tokens is {total:,}.")
        return min(job.max_response_tokens or left, left)

    def lengths(self, table: InputTable | None, cap: int | None, constants: Constants) -> AnswerLengths:
        job = self.job
        if table:
            answers = table.numbers("output_tokens", required=True, whole=True, minimum=0)
            if answers.max() > limits.CONTEXT_TOKENS:
                cause = f"has an answer of {answers.max():,.0f} tokens, and the limit is {limits.CONTEXT_TOKENS:,}."
                raise InputError(f"{job.lengths}: {cause}", "lengths")
            self.warnings += table.warnings
            return own_lengths(answers, cap)
        usual_cap = _CAP_OVER_MEAN * job.response_tokens if job.response_tokens else _USUAL_CAP
        cap = cap or self.count("max_response_tokens", usual_cap, "Cap on an answer", "token")
        mean = self.count("response_tokens", cap / _CAP_OVER_MEAN, "Mean answer", "token")
        if not job.response_tokens:
            self.warnings.append(
                f"The mean answer is a guess of {mean:,} tokens. The step's time rests on it, and the range does not "
                "cover it. Set rl.response_tokens, or give rl.lengths."
            )
        source = Citation(declarations()["rl.length_sigma"].meaning)
        self.assumed.append(Assumption("Lengths of answers", "log-normal", source, "rl.lengths"))
        return log_normal_lengths(mean, cap, constants.get("rl.length_sigma"))


def settle_rl(job: RlJob, model: Model, constants: Constants) -> RlSetup:
    if model.kind != "decoder":
        raise InputError(f"{model.name} generates no text, and RL is planned for language models alone.", "model")
    settling, critic = _Settling(job), job.algorithm == "ppo" if job.critic is None else job.critic
    prompts = settling.count("prompts", _USUAL_PROMPTS, "Prompts in a step", "prompt")
    samples = settling.count("samples_per_prompt", 1 if critic else _USUAL_SAMPLES, "Answers to a prompt", "answer")
    answers = prompts * samples
    if answers > MOST_ANSWERS:
        raise InputError(f"makes {answers:,} answers in a step, and the limit is {MOST_ANSWERS:,}.", "prompts")
    if (job.train_batch or 0) > answers:
        cause = f"a step has only {show.plural(answers, 'answer')}. The nearest valid value is {answers}."
        raise InputError(cause, "train_batch")
    if (job.micro_batch or 0) > (update := job.train_batch or answers):
        cause = f"an update has only {show.plural(update, 'answer')}. The nearest valid value is {update}."
        raise InputError(cause, "micro_batch")
    table = read_lengths(job.lengths, job.column) if job.lengths else None
    prompt_tokens, longest_prompt_tokens = settling.prompt_tokens(table)
    lengths = settling.lengths(table, settling.cap(prompt_tokens), constants)
    reaches_a_given_cap = lengths.capped_share and (job.max_response_tokens or job.max_total_tokens)
    if table and len(table) < answers and not reaches_a_given_cap:
        settling.warnings.append(
            f"{job.lengths} has {show.plural(len(table), 'answer')} and a step has {answers:,}, so the longest "
            "of a step is likely longer than any there, and generation slower."
        )
    longest_tokens = job.max_total_tokens or longest_prompt_tokens + lengths.cap
    if model.max_context and longest_tokens > model.max_context:
        settling.warnings.append(
            f"A prompt and its longest answer pass the {model.max_context:,} positions that {model.name} declares."
        )
    return RlSetup(
        job=job,
        model=model,
        prompts=prompts,
        samples_per_prompt=samples,
        train_batch=job.train_batch or answers,
        prompt_tokens=prompt_tokens,
        longest_tokens=longest_tokens,
        lengths=lengths,
        reference=job.algorithm != "dapo" if job.reference_model is None else job.reference_model,
        critic=critic,
        reading=table.reading if table else None,
        assumptions=tuple(settling.assumed),
        warnings=tuple(settling.warnings),
    )
