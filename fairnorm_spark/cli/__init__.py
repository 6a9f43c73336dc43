"""The `fairnorm` command."""

from collections.abc import Sequence

from fairnorm_spark.cli.commands import app
from fairnorm_spark.cli.plan import plan
from fairnorm_spark.cli.trend import trend
from fairnorm_spark.cli.verify import verify

for added in (plan, trend, verify):
    app.command(no_args_is_help=True)(added)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `fairnorm` command line, and raise `SystemExit` only if the exit status is not 0.

    Success returns and does not exit, since Databricks takes any SystemExit for a failed task.
    """
    try:
        app(arguments, prog_name="fairnorm")
    except SystemExit as ending:
        if ending.code:
            raise
