"""The flags of `ui`, which serves the other commands and has no function of its own."""

from ridgeline._base.option_table import SWITCH, TIME, WHOLE_OR_ZERO, OptionTable, option

DEFAULT_PORT = 8471


class UiFlags(OptionTable):
    """Explore a plan in the browser.

    Starts a server that only this machine can reach. Other tools can ask it at POST /api/COMMAND, which /openapi.json
    describes.

    \b
    Examples:
      ridgeline ui
      ridgeline ui --port 9000 --no-open
    """

    port: int | None = option(
        WHOLE_OR_ZERO.within(0, 65535), "0 takes any that is free.", unset=f"{DEFAULT_PORT}, if it is free"
    )
    open: bool = option(SWITCH, "Open the page in the browser.", True)
    timeout: float = option(TIME.within(0.001, 86_400), "Give up on one question after this long.", "5min")
