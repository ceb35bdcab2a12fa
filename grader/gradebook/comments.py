"""Storage of the reusable comments that TAs apply to manual checks."""

from grader.gradebook.database import Database
from grader.scoring.decisions import Comment


def list_comments(database: Database) -> list[Comment]:
    """Return all comments in order of creation."""
    return [Comment(*row) for row in database.execute("SELECT * FROM comments ORDER BY id")]


def get_comments_by_id(database: Database) -> dict[int, Comment]:
    return {comment.id: comment for comment in list_comments(database)}


def add_comment(database: Database, check_id: str, text: str, cost: float) -> Comment:
    """Insert a comment that deducts `cost` points from `check_id`, and return it with its new id."""
    cursor = database.execute("INSERT INTO comments VALUES (NULL, ?, ?, ?) RETURNING *", [check_id, text, cost])
    return Comment(*cursor.fetchall()[0])


def update_comment(database: Database, comment_id: int, text: str, cost: float) -> None:
    database.execute("UPDATE comments SET text = ?, cost = ? WHERE id = ?", [text, cost, comment_id])


def delete_comment(database: Database, comment_id: int) -> None:
    database.execute("DELETE FROM comments WHERE id = ?", [comment_id])


def count_comment_uses(database: Database) -> dict[int, int]:
    """Return the number of students who have each comment, by comment id."""
    return dict(
        database.execute("SELECT value, count(*) FROM overrides, json_each(CAST(comments AS TEXT)) GROUP BY value")
    )
