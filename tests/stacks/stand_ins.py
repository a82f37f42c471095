"""Lets the stacks import on a machine with no GPU. What is replaced is kernels and data loaders, never a check."""

import dataclasses
import importlib.abc
import importlib.machinery
import sys
import types
import typing

import torch._dynamo  # before Triton is replaced, since PyTorch looks for it
import torch.distributed.pipelining
import typing_extensions

ABSENT = (
    *("triton", "cutlass", "cuda", "attn_gym"),
    *("grain", "datasets", "pyarrow", "renderers", "torch.utils.tensorboard", "wandb"),
)


class _AnyClass(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _anything(name)

    def __getitem__(cls, key):
        return cls


@dataclasses.dataclass(init=False, eq=False)
class _Anything(metaclass=_AnyClass):
    def __init__(self, *arguments, **keywords):
        pass

    def __call__(self, *arguments, **keywords):
        return self


def _anything(name):
    return _AnyClass(name, (_Anything,), {})


class _AnyModule(types.ModuleType):
    __version__ = "3.5.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, _anything(name))
        return getattr(self, name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, path, target=None):
        absent = any(f"{name}.".startswith(f"{package}.") for package in self.packages)
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if absent else None

    def create_module(self, spec):
        return _AnyModule(spec.name)

    def exec_module(self, module):
        pass


def replace_packages(packages):
    if not any(isinstance(finder, _Finder) and finder.packages == packages for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(packages))


def install():
    replace_packages(ABSENT)
    typing.override = typing_extensions.override  # Megatron Core is written for Python 3.12
    # torchtitan is written for PyTorch's nightly build. Only its Dist-MoE runtime uses these two.
    for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
        setattr(torch.distributed.pipelining, name, _anything(name))
