"""Fetches a model's config.json from the Hugging Face hub, with any quantizer's settings, and never its weights."""

from contextlib import suppress
from pathlib import Path

from ridgeline._base.errors import InputError, missing_extra

QUANTIZER_FILE = "hf_quant_config.json"  # TensorRT Model Optimizer keeps its settings in a file of their own
PIPELINE_FILE = "model_index.json"  # of a diffusers pipeline
_BY_HAND = "or download its config.json and give that path."


def download_config(repository: str, option: str | None) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise InputError(str(missing_extra("hub", f"{repository} is not a file, and fetching it")), option) from None
    try:
        try:
            config = Path(hf_hub_download(repository, "config.json"))
        except errors.EntryNotFoundError:  # a diffusers pipeline has a folder for each part
            hf_hub_download(repository, PIPELINE_FILE)
            return Path(hf_hub_download(repository, "transformer/config.json"))
        # It lands beside the config. Most models have none; offline, one that was fetched before is still there.
        with suppress(errors.EntryNotFoundError):
            hf_hub_download(repository, QUANTIZER_FILE)
        return config
    except errors.HFValidationError:
        cause = "is neither a file nor a valid Hugging Face id, which looks like openai-community/gpt2."
    except errors.GatedRepoError:
        cause = f"is gated. Accept its terms on Hugging Face and set HF_TOKEN, {_BY_HAND}"
    except errors.RepositoryNotFoundError:
        cause = "is neither a file nor a model on Hugging Face. Check the spelling; if it is private, set HF_TOKEN."
    except errors.LocalEntryNotFoundError:  # before its parent, the error for a missing file
        cause = f"is not a file, and Hugging Face could not be reached or refused it. Try again, {_BY_HAND}"
    except errors.EntryNotFoundError:
        cause = "has no config.json. Give a GGUF file by its path; for an adapter, name the model that it was made for."
    except Exception as error:  # the hub's HTTP library, and so its errors, change between its versions
        reason = str(error).strip().partition("\n")[0]
        cause = f"is not a file, and could not be fetched from Hugging Face ({reason}). Try again, {_BY_HAND}"
    raise InputError(f"{repository} {cause}", option)
