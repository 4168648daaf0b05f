"""The `gpu-lpd info` command."""

import click


@click.command("info")
def command() -> None:
    """Show versions, devices and missing dependencies."""
    from gpu_lpd.jobs.diagnostics import collect_diagnostics

    for component, status in collect_diagnostics().items():
        click.echo(f"{component:<10}{status}")
