"""`triptych batch`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from triptych.cli.options import Asking, Others, Venue, sort_out
from triptych.cli.screen import note
from triptych.cli.tables.input_rows import RowSource, missing_columns, plain_name
from triptych.cli.tables.output_rows import write_rows
from triptych.cli.tables.row_kinds import OpenAILines, TableRows, placeholders
from triptych.errors import InvalidRequestError
from triptych.flows.batches.batch_run import BatchRun
from triptych.flows.batches.columns import Columns
from triptych.flows.batches.journal import Journal
from triptych.flows.batches.progress_bar import with_progress

OUTPUTS = (".csv", ".tsv", ".jsonl", ".ndjson")
MOST_COLUMNS = 16_384
COMMAND_ROW = -1  # of a checkpoint, so that only the command that made an output may write it anew


def batch(
    source: Annotated[Path, Parameter(name="IN")],
    target: Annotated[Path, Parameter(name="OUT")],
    /,
    *,
    prompt: Annotated[str | None, Parameter(alias=["-p", "--template"])] = None,
    encoding: str | None = None,
    overwrite: bool = False,
    asking: Asking | None = None,
    place: Venue | None = None,
    **others: Others,
) -> int:
    """Answer every row of a file, in order. If it is stopped or some rows fail, the same command goes on from there.

    Args:
        source: A CSV file with a header, JSONL, or OpenAI's batch lines.
        target: A .csv or .jsonl file: the same rows, with the answers.
        prompt: A template, such as "Sum this up: {text}". Without one, a row's `prompt` or `messages` are used.
        encoding: That of IN, such as cp1252, where it is neither UTF-8 nor UTF-16.
        overwrite: Begin anew, in place of an OUT that is there.
    """
    asking, place, (settings, options) = asking or Asking(), place or Venue(), sort_out(others)
    checkpoint = target.with_name(f"{target.name}.checkpoint")
    _check_target(source, target, overwrite or checkpoint.exists())
    if prompt is not None and not placeholders(prompt):
        raise InvalidRequestError('--prompt names no column. Put one in braces, as in "Sum this up: {text}".')
    rows = RowSource(source, encoding, placeholders(prompt or "{prompt}"))
    total, columns = _survey(rows)
    body = asking.body() | options | ({"model": place.model} if place.model else {})
    kind: OpenAILines | TableRows
    if not rows.is_csv and {"custom_id", "body"} <= set(columns) and not prompt:
        if asking.system:
            raise InvalidRequestError("--system cannot apply to OpenAI's batch lines, which have their own messages.")
        kind = OpenAILines(service := place.service(settings), body, target.suffix.lower() in (".csv", ".tsv"))
    else:
        needed = placeholders(prompt or ("" if "messages" in columns else "{prompt}"))
        if total and not set(map(plain_name, needed)) <= set(map(plain_name, columns)):
            raise missing_columns(source, needed, columns)
        own = Columns("choices" in body, asking.shape())
        kind = TableRows(service := place.service(settings), prompt, asking.opening(), body, columns, own)

    is_new = not checkpoint.exists()
    with closing(Journal(checkpoint)) as journal:
        command = ascii([source.name, prompt, asking.system, body])
        if overwrite:
            journal.clear()
        elif journal.get(COMMAND_ROW) not in (None, command):
            _check_target(source, target, may_replace=False)
        journal.put(COMMAND_ROW, command)
        question = [service.identity, prompt, asking.system, body]
        run = BatchRun(kind.answer, kind.failure, question, journal, kind.is_rows_fault)
        try:
            with closing(with_progress(run, rows, total, shown=True)) as results:
                written = (kind.written(row, result) for row, result in results)
                write_rows(target, kind.columns, written, marked=rows.encoding != "utf-8")
        except BaseException:
            if run.has_results or run.failed or not is_new:
                note("Stopped. The same command goes on from here.")
            else:
                journal.discard()
            raise
        if not run.failed:
            journal.discard()
    note(
        f"{target} has {total:,} row{'s' * (total != 1)}"
        + (f", {run.resumed:,} of them from before." if run.resumed else ".")
    )
    if run.failed:
        note(f"{run.failed:,} failed: see 'error' there. The same command tries only those again.")
    return int(run.failed > 0)


def _check_target(source: Path, target: Path, may_replace: bool) -> None:
    if target.suffix.lower() not in OUTPUTS:
        raise InvalidRequestError(f"{target} must end in .csv, .tsv or .jsonl.")
    if not target.parent.is_dir():
        raise InvalidRequestError(f"There is no folder {target.parent}.")
    if target.exists() and source.exists() and target.samefile(source):
        raise InvalidRequestError("The output would replace the input. Name another file.")
    if target.exists() and target.stat().st_size and not may_replace:
        raise InvalidRequestError(
            f"{target} is there, and this is not the command that left it unfinished. --overwrite replaces it."
        )


def _survey(rows: RowSource) -> tuple[int, list[str]]:
    """Reads it all, so that a fault of the file shows before any work is done."""
    total, columns = 0, dict.fromkeys(rows.header)
    for row in rows:
        total += 1
        columns |= dict.fromkeys(row.cells)
        if len(columns) > MOST_COLUMNS:
            raise InvalidRequestError(f"{rows.path} has over {MOST_COLUMNS:,} columns.")
    return total, list(columns)
