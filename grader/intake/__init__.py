"""Extracts uploads and their files from archives, directories and Moodle downloads. It runs no student code."""
