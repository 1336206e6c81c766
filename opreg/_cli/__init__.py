"""The `opreg` command."""

import io
import sys
import warnings

import typer

from opreg._cli import check, choosing, listing, run, stored
from opreg._cli.call import TAKES_INPUT_FLAGS
from opreg._cli.output import print_complaint
from opreg._errors import OpregError

app = typer.Typer(
    help="Run ONNX models, look into opreg's operators, and see which kernel runs a call.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # usage errors quote the user's words, which are not markup
)
app.command("run")(run.run)
app.command("list")(listing.run_list)
app.command("describe")(listing.run_describe)
app.command("check")(check.run)
app.command("explain", context_settings=TAKES_INPUT_FLAGS)(choosing.run_explain)
app.command("compare", context_settings=TAKES_INPUT_FLAGS)(choosing.run_compare)
app.command("tune", context_settings=TAKES_INPUT_FLAGS)(choosing.run_tune)
app.add_typer(stored.app, name="tunings")


def main() -> None:
    """Run the command line. An `OpregError` is printed as one message, with exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a plugin's text may be in any script
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_complaint("warning", str(message))
        try:
            app(prog_name="opreg")
        except OpregError as error:
            print_complaint("error", str(error))
            raise SystemExit(1) from None
