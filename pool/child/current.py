"""The session of the run that this process executes, for code that is not given `run`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pool.child.session import Session

session: "Session | None" = None
