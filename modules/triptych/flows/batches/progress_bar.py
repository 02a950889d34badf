"""A batch's progress, on stderr or in a notebook's cell."""

import threading
from collections.abc import Generator, Iterable
from contextlib import closing

from tqdm import tqdm

from triptych.console import is_watched
from triptych.flows.batches.batch_run import BatchRun, Json, Row

REFRESH_SECONDS, SECONDS_IN_A_LOG = 1.0, 60.0


def with_progress(
    run: BatchRun[Row], rows: Iterable[Row], total: int | None, shown: bool
) -> Generator[tuple[Row, Json]]:
    ended, pause = threading.Event(), REFRESH_SECONDS if is_watched() else SECONDS_IN_A_LOG

    def refresh() -> None:
        while not ended.wait(pause):
            bar.set_postfix_str(run.progress() or (f"{run.failed} failed" if run.failed else ""))

    with tqdm(
        total=total, unit="row", disable=not shown, mininterval=pause / 2, maxinterval=10 * pause, smoothing=0.05
    ) as bar:
        threading.Thread(target=refresh, name="triptych-progress", daemon=True).start()
        try:
            with closing(run.results(rows, bar.update)) as results:
                yield from results
        finally:
            ended.set()
            bar.set_postfix_str(f"{run.failed} failed" if run.failed else "", refresh=False)
