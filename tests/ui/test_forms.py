"""Forms come from the tables of options, and a new kind of option is refused until it is known to be harmless."""

from pathlib import Path

from ridgeline._base.option_table import WHOLE, OptionTable, ValueType, option
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.workload import example_path, read_workload
from ridgeline._ui.access import ANSWERED, accesses
from ridgeline._ui.forms import forms
from ridgeline._ui.question import PageQuestion, declared, example_fields


def test_an_unknown_kind_of_text_is_refused():
    class Later(OptionTable):
        count: int = option(WHOLE, "")
        endpoint: str | None = option(ValueType("HOST"), "")
        trimmed: str = option(ValueType("URI", lambda text: str(text).strip()), "")
        log: Path | None = option(ValueType("RECORDING"), "")

    assert accesses(Later) == {"count": "value", "endpoint": "refused", "trimmed": "refused", "log": "file"}


def test_only_outputs_and_addresses_are_kept_from_the_page():
    refused = {
        name for command in ANSWERED for name, access in accesses(COMMANDS[command]).items() if access == "refused"
    }
    assert refused <= {"report", "write", "prometheus", "match", "scheduler", "set"}


def test_every_start_has_only_fields_of_its_form():
    offered = forms()
    for start in (*offered["questions"], *offered["examples"]):
        assert {*start["fields"], *offered["first"][start["command"]]} <= declared(start["command"]).keys()


def test_a_plans_tenants_are_typed_as_for_serve():
    fields = example_fields()["chat-service"] | {"serving.tenant": "gold:rate=2; free:rate=6,ttft=2s"}
    question = PageQuestion("plan", fields)
    assert [tenant.rate for tenant in read_workload(question.arguments()["file"]).job.tenant] == [2, 6]
    assert question.command_line().endswith("""--set 'serving.tenant=["gold:rate=2", "free:rate=6,ttft=2s"]'""")


def test_an_example_survives_its_form():
    for name, fields in example_fields().items():
        question = PageQuestion("plan", fields)
        assert read_workload(question.arguments()["file"]).tables == read_workload(example_path(name)).tables
        assert question.command_line() == f"ridgeline plan --example {name}"
