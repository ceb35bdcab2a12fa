"""Storage of the observations and verdicts of each file tree, by its digest."""

import secrets
from collections.abc import Collection, Sequence
from functools import lru_cache

from msgspec import json, msgpack
from msgspec.structs import replace

from grader.gradebook.database import Database
from grader.judging.verdict import SubmissionResult, Verdict
from grader.protocol.messages import ExecutionResult
from grader.protocol.serialize import pack
from grader.scoring.models import PlotData

MAX_STORED_OBSERVATION_BYTES = 1 << 20  # a larger observation is recomputed on demand


def read_execution_results(database: Database, key: str, digest: str) -> list[ExecutionResult]:
    """Return the execution results stored for the tree `digest` under `key`, with their observations decoded."""
    from grader.protocol.deserialize import unpack

    row = database.execute("SELECT outcomes FROM observations WHERE digest = ? AND key = ?", [digest, key]).fetchone()
    executions = msgpack.decode(row[0], type=list[ExecutionResult]) if row else []
    return [
        replace(
            execution,
            observation=unpack(execution.packed_observation) if execution.packed_observation else None,
            solution_observation=unpack(execution.solution_observation),
        )
        for execution in executions
    ]


def store_execution_results(database: Database, key: str, digest: str, executions: Sequence[ExecutionResult]) -> None:
    """Replace all stored executions of the tree `digest`, under any key, with `executions` under `key`.

    Those whose observation exceeds MAX_STORED_OBSERVATION_BYTES are omitted.
    """
    storable = [
        execution for execution in executions if len(execution.packed_observation) <= MAX_STORED_OBSERVATION_BYTES
    ]
    row = (
        digest,
        key,
        msgpack.encode(
            [
                replace(execution, observation=None, solution_observation=pack(execution.solution_observation))
                for execution in storable
            ]
        ),
    )
    database.execute("REPLACE INTO observations VALUES (?, ?, ?)", row)


def read_revision_ids(database: Database, key: str, digests: Collection[str]) -> dict[str, str]:
    """Return the revision id of each of `digests` that has a result under `key`. Each judging creates a new id."""
    query = "SELECT digest, stamp FROM results WHERE key = ? AND digest IN (SELECT value FROM json_each(?))"
    return dict(database.execute(query, [key, json.encode(list(digests)).decode()]))


def read_result(database: Database, digest: str) -> SubmissionResult:
    """Return the result of the tree `digest`, which must exist."""
    (encoded,) = database.execute("SELECT result FROM results WHERE digest = ?", [digest]).fetchone()
    return json.decode(encoded, type=SubmissionResult)


def read_finished_digests(database: Database, key: str) -> set[str]:
    """Return the digests whose result under `key` does not need to be recomputed."""
    return {digest for (digest,) in database.execute("SELECT digest FROM results WHERE key = ? AND NOT redo", [key])}


def invalidate_observations(database: Database) -> None:
    """Delete all observations and flag every result for recomputation. Results stay valid until replaced."""
    database.execute("DELETE FROM observations")
    database.execute("UPDATE results SET redo = 1")


def store_result(database: Database, key: str, digest: str, result: SubmissionResult, redo: bool = False) -> None:
    """Store `result` under a new revision id. If `redo` is true or it has an error, the next run recomputes it.

    Replace the tree's result under any key. Also store the plot data, and insert unknown failure signatures.
    """
    plot_data = PlotData(
        tuple(curve for verdict in result.verdicts.values() for curve in verdict.curves),
        tuple(timing for verdict in result.verdicts.values() for timing in verdict.timings),
    )
    encoded = json.encode(convert_to_stored_result(database, result))
    row = digest, key, redo or bool(result.error), secrets.token_hex(8), encoded, msgpack.encode(plot_data)
    database.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", row)


def convert_to_stored_result(
    database: Database, result: SubmissionResult, add_signatures: bool = True
) -> SubmissionResult:
    """Return `result` without its transient fields, and with each failure signature replaced by its id.

    An unknown signature is inserted if `add_signatures` is true, and otherwise has no id.
    """

    def convert_verdict(check_id: str, verdict: Verdict) -> Verdict:
        signature_id = (
            None
            if verdict.behaviour is None
            else _resolve_signature_id(database, check_id, verdict.behaviour, add_signatures)
        )
        return replace(
            verdict, behaviour=None, behaviour_id=signature_id, facts={}, curves=(), timings=(), traceback=""
        )

    return replace(
        result, verdicts={check_id: convert_verdict(check_id, verdict) for check_id, verdict in result.verdicts.items()}
    )


def read_plot_data(database: Database, key: str, digest: str) -> PlotData:
    """Return the plot data of the tree `digest`, which is empty if it has no result under `key`."""
    row = database.execute("SELECT figures FROM results WHERE digest = ? AND key = ?", [digest, key]).fetchone()
    return msgpack.decode(row[0], type=PlotData) if row else PlotData()


def _resolve_signature_id(database: Database, check_id: str, signature: object, insert_missing: bool) -> int | None:
    """Return the id of the stored signature of `check_id` that equals `signature` within numeric tolerance.

    If there is none, insert it and return its id if `insert_missing`, otherwise return None.
    """
    from grader.judging.compare import agree

    encoded = json.encode(signature)
    for signature_id, candidate in database.execute(
        "SELECT id, behaviour FROM behaviours WHERE check_id = ?", [check_id]
    ):
        if _hash_structure(candidate) == _hash_structure(encoded) and agree(signature, json.decode(candidate)):
            return int(signature_id)
    insert = "INSERT INTO behaviours (check_id, behaviour) VALUES (?, ?)"
    return database.execute(insert, [check_id, encoded]).lastrowid if insert_missing else None


@lru_cache(maxsize=1 << 12)
def _hash_structure(encoded_signature: bytes) -> int:
    """Return a hash of the structure of `encoded_signature`, ignoring its numbers."""
    from grader.judging.normalize import get_structure_key

    return hash(get_structure_key(json.decode(encoded_signature)))
