"""An RL job with every default settled."""

from dataclasses import dataclass

import numpy as np

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._base.quantity import Quantity
from ridgeline._base.tables import TableReading
from ridgeline._cost.constants import Constants, declarations
from ridgeline._rl.lengths import AnswerLengths, log_normal_lengths, own_lengths, read_lengths
from ridgeline._spec.assumption import Assumption, Citation, guess
from ridgeline._spec.model import Model
from ridgeline._spec.rl_job import MOST_ANSWERS, RlJob

_USUAL_PROMPTS, _USUAL_SAMPLES, _USUAL_PROMPT_TOKENS = 256, 8, 256
_USUAL_CAP, _CAP_OVER_MEAN = 8192, 4


@dataclass(frozen=True, kw_only=True, eq=False)
class RlSetup:
    job: RlJob
    model: Model
    prompts: int
    samples_per_prompt: int
    train_batch: int
    prompt_tokens: int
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
    def longest_tokens(self) -> int:
        return self.prompt_tokens + self.lengths.cap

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

    def lengths(self, constants: Constants) -> tuple[AnswerLengths, float, TableReading | None]:
        """With the usual length of a prompt, and how the user's table was read."""
        job = self.job
        if job.lengths:
            table = read_lengths(job.lengths, job.column)
            if not len(table):
                raise InputError(f"{job.lengths}: has a header but no lengths.", "lengths")
            answers = table.numbers("output_tokens", required=True, whole=True, minimum=0)
            prompts = table.numbers("input_tokens", whole=True, minimum=0)
            self.warnings += table.warnings
            usual = _USUAL_PROMPT_TOKENS if np.isnan(prompts).all() else float(np.nanmean(prompts))
            return own_lengths(answers, job.max_response_tokens), usual, table.reading
        usual_cap = _CAP_OVER_MEAN * job.response_tokens if job.response_tokens else _USUAL_CAP
        cap = self.count("max_response_tokens", usual_cap, "Cap on an answer", "token")
        mean = self.count("response_tokens", cap / _CAP_OVER_MEAN, "Mean answer", "token")
        if not job.response_tokens:
            self.warnings.append(
                f"The mean answer is a guess of {mean:,} tokens, and the step's time rests on it. "
                "Set rl.response_tokens, or give rl.lengths."
            )
        source = Citation(declarations()["rl.length_sigma"].meaning)
        self.assumed.append(Assumption("Lengths of answers", "log-normal", source, "rl.lengths"))
        return log_normal_lengths(mean, cap, constants.get("rl.length_sigma")), _USUAL_PROMPT_TOKENS, None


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
    lengths, usual_prompt_tokens, reading = settling.lengths(constants)
    prompt_tokens = settling.count("prompt_tokens", usual_prompt_tokens, "Mean prompt", "token")
    if model.max_context and prompt_tokens + lengths.cap > model.max_context:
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
        lengths=lengths,
        reference=job.algorithm != "dapo" if job.reference_model is None else job.reference_model,
        critic=critic,
        reading=reading,
        assumptions=tuple(settling.assumed),
        warnings=tuple(settling.warnings),
    )
