"""transformers changes process-wide state while it builds a model, so builds take turns. Downloads need not."""

import threading
from collections.abc import Callable
from typing import Any


class BuildLock:
    """Reentrant. Its holder gets no progress bars from transformers; the host program's threads keep theirs."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._earlier_hooks: list[Any] = []

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            from transformers.utils.logging import EmptyTqdm, set_tqdm_hook  # its lazy imports race too

            holder = threading.get_ident()

            def new_bar(factory: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
                if threading.get_ident() == holder:
                    return EmptyTqdm(*args, **options)
                return earlier(factory, args, options) if earlier else factory(*args, **options)

            self._earlier_hooks.append(earlier := set_tqdm_hook(new_bar))
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        from transformers.utils.logging import set_tqdm_hook

        try:
            set_tqdm_hook(self._earlier_hooks.pop())
        finally:
            self._lock.release()
