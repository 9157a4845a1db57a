"""What a sandboxed controller may use."""

from dataclasses import dataclass

from workbench.checks import check_integer, check_number
from workbench.errors import LimitError


@dataclass(frozen=True)
class SandboxLimits:
    """Bounds on a guest, for all the branches of one run. Going past one ends that run."""

    step_seconds: float = 2.0
    """One call of the guest, with all that the host does for it. Sleeping counts."""
    run_seconds: float = 120.0
    """All its calls together. The model's time does not count."""
    memory_mib: int = 256
    """The guest's memory; and apart from that, what the host holds for it."""
    printed_characters: int = 100_000

    def __post_init__(self) -> None:
        for name in ("step_seconds", "run_seconds"):
            check_number(f"SandboxLimits.{name}", getattr(self, name), minimum=0, maximum=1e6)
        for name in ("memory_mib", "printed_characters"):
            check_integer(f"SandboxLimits.{name}", getattr(self, name), minimum=1)


def limit_error(limits: SandboxLimits, name: str) -> LimitError:
    """The error for a guest that exceeded the limit of this name."""
    return LimitError(f"it went past wb.SandboxLimits({name}={getattr(limits, name):g})")
