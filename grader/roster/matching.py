"""Matches uploads to students, and selects the upload that is graded for each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256

from msgspec.structs import replace

from grader.intake.filenames import (
    PARTICIPANT_ROLL_PREFIX,
    UNNAMED_ROLL_PREFIX,
    parse_copy_number,
)
from grader.models import RosterRow, Student, Upload, build_user_participant_id
from grader.reasons import Hold
from grader.roster.teams import find_team_number, find_team_uploads, get_team_flags, get_team_holds

_NOT_ON_ROSTER_FLAG = "The student is not on the roster."


def identify_students(uploads: Sequence[Upload], roster: Sequence[RosterRow]) -> list[Student]:
    """Return everyone who has an upload or is on `roster`, sorted by roll. The result is independent of input order.

    Assign each student's roll, select the upload to grade, and add the holds and flags about their identity.
    """
    rows_by_participant = {row.participant: row for row in roster if row.participant}
    rows_by_roll = {row.roll: row for row in roster if row.roll and not row.participant}
    team_uploads_by_participant = find_team_uploads(uploads, roster)
    uploads_by_participant, standalone_uploads = _partition_uploads(
        uploads, rows_by_participant, team_uploads_by_participant
    )

    names = _collect_moodle_names(uploads_by_participant)
    rolls, identity_holds = _assign_rolls(uploads_by_participant, rows_by_participant, rows_by_roll, names)
    identity_holds = _find_name_mismatches(rows_by_participant, names) | identity_holds
    participants_by_roll = {roll: participant for participant, roll in rolls.items()}
    uploads_by_roll: dict[str, list[Upload]] = {roll: [] for roll in rows_by_roll}
    uploads_by_roll |= {roll: uploads_by_participant[participant] for roll, participant in participants_by_roll.items()}
    disputed_rolls = {
        upload.claimed_roll for participant in identity_holds for upload in uploads_by_participant[participant]
    }
    for upload in standalone_uploads:
        uploads_by_roll.setdefault(_get_standalone_roll(upload), []).append(upload)

    students = []
    for roll in sorted(uploads_by_roll):
        participant = participants_by_roll.get(roll)
        row = rows_by_participant.get(participant or "") or rows_by_roll.get(roll)
        shared_uploads = team_uploads_by_participant.get(participant or "", [])
        ranked_uploads = _rank_uploads([*uploads_by_roll[roll], *shared_uploads])
        holds = [identity_holds[participant]] if participant in identity_holds else []
        if roll.startswith(UNNAMED_ROLL_PREFIX):
            holds.append(Hold("no_roll"))
        elif roll in disputed_rolls and not participant and ranked_uploads:
            holds.append(Hold("duplicate_claim", (roll,)))
        flags = [hold.format_message() for hold in holds]
        if participant and holds == [Hold("no_roll")]:  # Moodle identifies the owner, and there is no competing claim
            holds = []
        if row and shared_uploads:
            team_holds = get_team_holds(row, shared_uploads)
            holds += team_holds
            flags += [*(hold.format_message() for hold in team_holds), *get_team_flags(row, shared_uploads)]
        if roster and not row and not flags:
            flags.append(_NOT_ON_ROSTER_FLAG)
        selected = ranked_uploads[0] if ranked_uploads else None
        if selected:
            if (
                row
                and row.roll == roll
                and selected.claimed_roll not in (None, roll)
                and not (selected.adopted_for or shared_uploads)
            ):
                flags.append("The roll number in the upload's name differs from the roster's.")
            flags += [*_generate_selection_flags(ranked_uploads), *selected.flags]
        is_confirmed = _is_confirmed(roll, row) or not (
            roster or participant or (selected and selected.has_conflicting_rolls)
        )
        is_team_member = participant in team_uploads_by_participant
        row = row or RosterRow()
        students.append(
            Student(
                roll=roll,
                name=row.name or names.get(participant or "", ""),
                email=row.email,
                participant=participant if participant and participant.isdecimal() else None,
                upload=selected,
                others=tuple(ranked_uploads[1:]),
                late_seconds=row.late_seconds,
                flags=(*flags, *row.flags, *(hold.format_message() for hold in row.holds)),
                holds=(*holds, *row.holds),
                confirmed=is_confirmed,
                late_doubt=row.late_doubt,
                id_number=row.id_number if is_confirmed or row.id_number is None else "",
                team=row.team if is_team_member else "",
                team_number=find_team_number(row, shared_uploads) if is_team_member else None,
                user=row.user,
                has_moodle_penalty=row.has_moodle_penalty,
            )
        )
    return students


def _partition_uploads(
    uploads: Sequence[Upload],
    rows_by_participant: dict[str, RosterRow],
    team_uploads_by_participant: dict[str, list[Upload]],
) -> tuple[dict[str, list[Upload]], list[Upload]]:
    """Return the individual uploads by participant, and the uploads that have no participant.

    Team uploads are in neither. In a group assignment, an unmatched upload is keyed by `group-<participant>`.
    """
    team_object_ids = {
        id(upload) for shared_uploads in team_uploads_by_participant.values() for upload in shared_uploads
    }
    participants_by_user = {
        build_user_participant_id(row.user): participant for participant, row in rows_by_participant.items() if row.user
    }
    uploads_by_participant: dict[str, list[Upload]] = {participant: [] for participant in rows_by_participant}
    standalone_uploads = []
    for upload in uploads:
        is_team_upload = id(upload) in team_object_ids
        if not (participant := _get_participant(upload)):
            standalone_uploads.append(upload)
        elif team_uploads_by_participant and not upload.adopted_for and not is_team_upload:
            # In a group assignment the number is a group's, so it must not match a participant.
            uploads_by_participant.setdefault(f"group-{participant}", []).append(upload)
        elif not is_team_upload:
            uploads_by_participant.setdefault(participants_by_user.get(participant, participant), []).append(upload)
    return uploads_by_participant, standalone_uploads


def flag_identical_submissions(students: list[Student], starter_fingerprint: str) -> list[Student]:
    """Return `students` with a flag on those whose source is identical to that of someone outside their team.

    Unmodified starter code, which has `starter_fingerprint`, is not flagged.
    """
    students_by_source_hash = defaultdict(list)
    for student in students:
        if student.upload and student.upload.source_hash not in ("", starter_fingerprint):
            students_by_source_hash[student.upload.source_hash].append(student)
    flags: dict[str, str] = {}
    for duplicates in students_by_source_hash.values():
        if len({student.team or student.roll for student in duplicates}) > 1:
            rolls = [student.roll for student in duplicates]
            suffix = " and others" if len(rolls) > 5 else ""
            flags |= dict.fromkeys(rolls, f"The same file, byte for byte, came from {', '.join(rolls[:5])}{suffix}.")
    return [
        replace(student, flags=(*student.flags, flags[student.roll])) if student.roll in flags else student
        for student in students
    ]


def _is_confirmed(roll: str, row: RosterRow | None) -> bool:
    """Return True if the roll or the email address in `row` confirms `roll`."""
    return row is not None and (row.roll == roll or row.email.lower().startswith(f"{roll}@"))


def _get_participant(upload: Upload) -> str | None:
    """Return the participant who owns `upload`. A TA's adoption takes precedence over Moodle's number."""
    if not upload.adopted_for:
        return upload.participant
    kind, _, number = upload.adopted_for.partition(":")
    return number if kind == "participant" else None


def _get_standalone_roll(upload: Upload) -> str:
    """Return the roll for an `upload` without a participant: adopted, claimed, or else a placeholder."""
    if upload.adopted_for:
        return upload.adopted_for.removeprefix("roll:")
    return upload.claimed_roll or UNNAMED_ROLL_PREFIX + sha256(upload.source_path.encode()).hexdigest()[:10]


def _collect_moodle_names(uploads_by_participant: dict[str, list[Upload]]) -> dict[str, str]:
    """Return each participant's name from their latest download, or nothing under blind marking."""
    names = {
        participant: max(numbered_names)[1]
        for participant, uploads in uploads_by_participant.items()
        if (
            numbered_names := [
                (upload.sequence_number, upload.name) for upload in uploads if upload.name and not upload.adopted_for
            ]
        )
    }
    # Under blind marking everyone has one name: the site's word for "Participant".
    return {} if len(names) > 2 and len(set(names.values())) == 1 else names


def _find_name_mismatches(rows_by_participant: dict[str, RosterRow], names: dict[str, str]) -> dict[str, Hold]:
    """Return a hold for each participant whose names in the download and the worksheet share no word.

    Rows fetched from the site are skipped. The result is empty unless `names` has at least two distinct values.
    """
    if len(set(names.values())) <= 1:
        return {}
    holds = {}
    for participant, name in names.items():
        row = rows_by_participant.get(participant)
        if row and not row.user and row.name and tokenize_name(name).isdisjoint(tokenize_name(row.name)):
            holds[participant] = Hold("name_mismatch", (name,))
    return holds


def _assign_rolls(
    uploads_by_participant: dict[str, list[Upload]],
    rows_by_participant: dict[str, RosterRow],
    rows_by_roll: dict[str, RosterRow],
    names: dict[str, str],
) -> tuple[dict[str, str], dict[str, Hold]]:
    """Return each participant's roll, and a hold for each who has an upload but gets only a placeholder roll."""
    claims = {
        participant: next(
            (
                upload.claimed_roll
                for upload in _rank_uploads(uploads)
                if upload.claimed_roll and not upload.adopted_for
            ),
            None,
        )
        for participant, uploads in uploads_by_participant.items()
    }
    roster_rolls = {participant: row.roll for participant, row in rows_by_participant.items() if row.roll}
    # An address that does not look like a roll number still confirms a claim that equals it.
    for participant, row in rows_by_participant.items():
        if (claim := claims[participant]) and row.email.lower().startswith(f"{claim}@"):
            roster_rolls.setdefault(participant, claim)
    roster_roll_counts = Counter(roster_rolls.values())

    name_tokens_by_roll = {roll: tokenize_name(row.name) for roll, row in rows_by_roll.items()} if names else {}
    roster_names = set(name_tokens_by_roll.values())

    def belongs_to_another_student(claim: str, participant: str) -> bool:
        """Return True if the roster gives `claim` to another student. Without participant numbers, compare names."""
        roster_tokens = name_tokens_by_roll.get(claim)
        claimant_tokens = tokenize_name(names.get(participant, "")) if roster_tokens else None
        is_other_name = (
            roster_tokens
            and claimant_tokens
            and claimant_tokens != roster_tokens
            and (claimant_tokens in roster_names or not claimant_tokens & roster_tokens)
        )
        return claim in roster_roll_counts or bool(is_other_name)

    unassigned_claims = {
        participant: claim
        for participant, claim in claims.items()
        if claim and participant not in roster_rolls and not belongs_to_another_student(claim, participant)
    }
    claim_counts = Counter(unassigned_claims.values())

    rolls = {}
    holds = {}
    for participant, claim in claims.items():
        if participant in roster_rolls:
            roll = roster_rolls[participant]
            hold = Hold("duplicate_roster_roll", (roll,)) if roster_roll_counts[roll] > 1 else None
        elif participant in unassigned_claims:
            roll = unassigned_claims[participant]
            hold = Hold("duplicate_claim", (roll,)) if claim_counts[roll] > 1 else None
        else:
            roll = ""
            hold = Hold("foreign_roll", (claim,)) if claim else Hold("no_roll")
        rolls[participant] = PARTICIPANT_ROLL_PREFIX + participant if hold else roll
        if hold and uploads_by_participant[participant]:
            holds[participant] = hold
    return rolls, holds


def tokenize_name(name: str) -> frozenset[str]:
    """Return the case-folded words of `name`, without accents and apostrophes. An underscore separates words."""
    return frozenset(
        re.findall(r"[^\W_]+", re.sub("['\u2019\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold())))
    )


def _rank_uploads(uploads: list[Upload]) -> list[Upload]:
    """Return `uploads` in order of precedence. The first is the one that is graded.

    Readable uploads come first, then the latest. Repeating earlier content does not outrank an adopted upload.
    """
    if len(uploads) < 2:
        return uploads
    # Identical content in a later download must not supersede an upload that a TA adopted.
    adoption_number = max((upload.sequence_number for upload in uploads if upload.adopted_for), default=None)
    superseded_hashes = {
        upload.content_hash
        for upload in uploads
        if adoption_number is not None and upload.sequence_number <= adoption_number
    }
    ranked = sorted(
        uploads,
        reverse=True,
        key=lambda upload: (
            upload.read_error is None,
            bool(upload.adopted_for) or upload.content_hash not in superseded_hashes,
            upload.sequence_number,
            bool(upload.adopted_for),
            parse_copy_number(upload.filename),
            upload.modified,
            upload.filename,
            repr(upload),
        ),
    )
    # Of several uploads with the same content, prefer one without layout errors.
    first = ranked[0]
    equivalent_uploads = (
        upload
        for upload in ranked
        if (upload.content_hash, upload.sequence_number, upload.adopted_for)
        == (first.content_hash, first.sequence_number, first.adopted_for)
    )
    best = min(equivalent_uploads, key=lambda upload: bool(upload.layout_errors))
    return [best, *(upload for upload in ranked if upload is not best)]


def _generate_selection_flags(ranked_uploads: list[Upload]) -> Iterator[str]:
    """Yield a flag for each reason why the first of `ranked_uploads` may be the wrong one to grade."""
    selected, *others = ranked_uploads
    if selected.read_error:
        return
    unreadable_uploads = [other for other in others if other.read_error]
    # A repeated download contains the unreadable file that a TA has since replaced.
    corrected_filenames = {
        other.filename
        for other in unreadable_uploads
        if selected.adopted_for and other.sequence_number < selected.sequence_number
    }
    if any(
        other.sequence_number >= selected.sequence_number and other.filename not in corrected_filenames
        for other in unreadable_uploads
    ):
        yield "Another upload, which may be the newest, is unreadable. A readable one was graded."
    differing_uploads = [other for other in others if other.content_hash not in ("", selected.content_hash)]
    if selected.adopted_for or not differing_uploads:
        return
    if any(other.adopted_for for other in differing_uploads):
        yield "A newer upload replaced the file that a TA had kept."
    elif all(other.participant and other.participant == selected.participant for other in differing_uploads):
        yield "The student has several uploads that differ. The latest was graded."
    else:
        yield "Uploads that differ share this roll number, and may be different people's. The latest was graded."
