"""Ties the recorder to PyTorch: the optimizers' global hooks, and wrappers of a few functions.

Each hook does nothing while `torch.compile` traces it, and a fault in one turns recording off.
"""

from __future__ import annotations

import atexit
import functools
import gc
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from time import perf_counter
from types import CodeType
from typing import Any, Callable

from .recorder import Recorder
from .stacks import owner_of

_hooks: Hooks | None = None


def _is_the_jobs_own(error: Exception) -> bool:
    """A signal's handler runs wherever the thread happens to be, and what it raises belongs to the job."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(code in handlers or owner_of(code) in ("user", "library") for code in codes)


class Hooks:
    def __init__(self, torch: Any, control: Path) -> None:
        self.torch, self.control = torch, control
        self.recorder = Recorder(torch, control)
        self._collection_started_s = 0.0
        self._backward_seen = False

    def guarded(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        recorder = self.recorder
        try:
            if recorder.pid != os.getpid():
                recorder = self._after_fork()
            if recorder.on:
                return hook(recorder, *arguments)
            recorder.tracer.give_up("off")
        except Exception as error:
            if _is_the_jobs_own(error):
                raise
            recorder.fail(error)
        return None

    def _after_fork(self) -> Recorder:
        """A forked rank gets a recorder of its own. multiprocessing ends it without `atexit`."""
        from multiprocessing.util import Finalize

        was_on, self._backward_seen = self.recorder.on, False
        self.recorder.on = False
        self.recorder = Recorder(self.torch, self.control)
        self.recorder.on = was_on and self.torch.utils.data.get_worker_info() is None
        self.recorder.start()
        Finalize(None, self.recorder.finish, exitpriority=0)
        return self.recorder

    def end_step(self, recorder: Recorder, marker: str) -> None:
        recorder.clock.progress += 1
        if recorder.clock.end_step(marker):
            recorder.tracer.step_ended()
        else:
            recorder.tracer.give_up_if_long()

    def before_optimizer(self, recorder: Recorder, optimizer: Any) -> None:
        if not self._backward_seen:
            recorder.clock.thread = threading.current_thread()
        recorder.clock.optimizer_entered(optimizer)

    def after_optimizer(self, recorder: Recorder, optimizer: Any) -> None:
        if recorder.clock.optimizer_ends_a_step(optimizer):
            self.end_step(recorder, "optimizer")

    def before_loader(self, recorder: Recorder, workers: int | None) -> bool:
        """Another thread's fetch is a prefetch, for which the job need not wait. `workers` is None for `iter`."""
        clock = recorder.clock
        if workers is not None:
            clock.loader_workers = max(workers, clock.loader_workers or 0)
        if not clock.on_its_thread():
            outermost = threading.get_ident() not in clock.prefetching
            clock.prefetching.add(threading.get_ident())
            return outermost
        if clock.waiting:
            return False
        if workers is not None:
            self.end_step(recorder, "batch")
        return clock.begin_wait("data")

    def after_loader(self, recorder: Recorder) -> None:
        if threading.get_ident() in recorder.clock.prefetching:
            recorder.clock.prefetching.discard(threading.get_ident())
        else:
            recorder.clock.end_wait()

    def before_backward(self, recorder: Recorder, tensors: Any) -> list[Any] | None:
        """DDP and FSDP wait for the gradients' exchange in the engine's last callbacks. One more, ahead of theirs,
        marks where that wait starts. Returns the handles to remove, or None inside another backward pass."""
        clock, loss = recorder.clock, tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
        if self.torch._C._current_graph_task_id() != -1:
            return None
        self._backward_seen = True
        if not clock.on_its_thread():
            clock.thread = threading.current_thread()
        clock.device.adopt(loss)
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        root = getattr(loss, "grad_fn", None)
        if not recorder.sampler.distributed or root is None or getattr(compiled, "compiled_autograd_enabled", False):
            return []
        engine = self.torch.autograd.Variable._execution_engine
        return [root.register_prehook(lambda _: engine.queue_callback(lambda: self.guarded(self.gradients_ready)))]

    def gradients_ready(self, recorder: Recorder) -> None:
        recorder.clock.begin_wait("gradients")

    def after_backward(self, recorder: Recorder, handles: list[Any]) -> None:
        if recorder.clock.waiting == "gradients":
            recorder.clock.end_wait()
        for handle in handles:
            handle.remove()
        self.end_step(recorder, "backward")

    def users_profiler(self, recorder: Recorder, starts: bool) -> None:
        """There can be one profiler only, and the user's comes first."""
        if not recorder.tracer.calling:
            recorder.tracer.give_up("other-profiler")
            recorder.tracer.users_profiler_on = starts

    def before_fork(self, recorder: Recorder) -> None:
        """A child would go on collecting events that nobody reads."""
        recorder.tracer.give_up("fork")

    def collection(self, phase: str, _: object) -> None:
        if phase == "start":
            self._collection_started_s = perf_counter()
        else:
            self.recorder.sampler.collecting_s += perf_counter() - self._collection_started_s

    def install(self) -> None:
        torch = self.torch
        compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling

        def optimizer_hook(hook: Callable[..., None]) -> Callable[..., None]:
            def call(optimizer: Any, *_: object) -> None:
                if not compiling():
                    self.guarded(hook, optimizer)

            return call

        def timed_as_data(original: Any, fetches: bool) -> Any:
            @functools.wraps(original)
            def watched_loader(loader: Any) -> Any:
                if compiling():
                    return original(loader)
                timed = self.guarded(self.before_loader, getattr(loader, "_num_workers", 0) if fetches else None)
                try:
                    return original(loader)
                finally:
                    if timed:
                        self.guarded(self.after_loader)

            return watched_loader

        backward = torch.autograd.backward

        @functools.wraps(backward)
        def watched_backward(tensors: Any, *arguments: Any, **keywords: Any) -> Any:
            if compiling():
                return backward(tensors, *arguments, **keywords)
            handles = self.guarded(self.before_backward, tensors)
            try:
                return backward(tensors, *arguments, **keywords)
            finally:
                if handles is not None:
                    self.guarded(self.after_backward, handles)

        def announced(original: Any, starts: bool) -> Any:
            def watched_profiler(*arguments: Any, **keywords: Any) -> Any:
                self.guarded(self.users_profiler, starts)
                return original(*arguments, **keywords)

            return watched_profiler

        optimizers, loaders = sys.modules["torch.optim.optimizer"], torch.utils.data.dataloader
        optimizers.register_optimizer_step_pre_hook(optimizer_hook(self.before_optimizer))
        optimizers.register_optimizer_step_post_hook(optimizer_hook(self.after_optimizer))
        loaders.DataLoader.__iter__ = timed_as_data(loaders.DataLoader.__iter__, False)
        loaders._BaseDataLoaderIter.__next__ = timed_as_data(loaders._BaseDataLoaderIter.__next__, True)
        torch.autograd.backward = watched_backward
        for name, starts in (("_prepare_profiler", True), ("_enable_profiler", True), ("_disable_profiler", False)):
            setattr(torch.autograd.profiler, name, announced(getattr(torch.autograd.profiler, name), starts))
        gc.callbacks.append(self.collection)
        os.register_at_fork(before=lambda: self.recorder.pid == os.getpid() and self.guarded(self.before_fork))
        atexit.register(lambda: self.recorder.finish())
        self.recorder.start()


def _codes_within(code: CodeType) -> list[CodeType]:
    return [code, *(inner for one in code.co_consts if isinstance(one, CodeType) for inner in _codes_within(one))]


def _hide_from_the_compiler() -> None:
    """Inside a compiled function, Dynamo would compile each of the agent's functions as it is called."""
    frames = sys.modules["torch._dynamo.eval_frame"]
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    members = [member for module in modules for member in vars(module).values()]
    members += [method for member in members if isinstance(member, type) for method in vars(member).values()]
    for member in members:
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        if isinstance(code, CodeType) and owner_of(code) == "agent":
            for inner in _codes_within(code):
                frames.skip_code(inner)
    if hasattr(frames, "FrameExecStrategy"):  # newer versions can also skip all that a function calls
        skip = frames.FrameAction.SKIP
        frames.set_code_exec_strategy(Hooks.guarded.__code__, frames.FrameExecStrategy(skip, skip))


def imported(module: str, control: str) -> None:
    """Called once `torch` has been imported, and once `torch._dynamo` has."""
    global _hooks
    if module == "torch" and _hooks is None:
        _hooks = Hooks(sys.modules["torch"], Path(control))
        _hooks.install()
    if _hooks is not None and hasattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code"):
        _hide_from_the_compiler()
