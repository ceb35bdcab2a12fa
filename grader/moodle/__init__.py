"""Moodle integration: the web service client, submission download, grade synchronisation and import files."""
